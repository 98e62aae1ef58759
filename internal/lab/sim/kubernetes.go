// Package sim holds the parts of the lab that no distribution owns: a real Kubernetes control plane, and
// around it simulated kubelets, etcd membership and API addresses. It starts etcd, kube-apiserver,
// kube-controller-manager and kube-scheduler, with their data in a folder that it is given, and listens on loopback.
package sim

import (
	"context"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// adminName is the lab's own user.
const adminName = "lab"

// encryptionConfig is the one that Talos gives an API server, for a key's name and that key.
const encryptionConfig = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - secretbox: {keys: [{name: %s, secret: %q}]}
      - identity: {}
`

// Kubernetes is a real etcd and kube-apiserver.
type Kubernetes struct {
	// Address is the server's own host and port, which never goes dark.
	Address string
	// CA signs the server's certificate, which is good for the whole subnet, and its clients'.
	CA KeyPair
	// Admin is a client certificate in system:masters.
	Admin KeyPair
	// Config is an administrator's, for Address.
	Config *rest.Config
	// Memory is set if it stands in for the two programs.
	Memory *MemoryAPI
	// Controlled is true if a real controller manager and scheduler run too.
	Controlled bool

	dir, host string
	// encrypts is true if dir holds an encryption config.
	encrypts bool
	life     context.Context
	end      context.CancelFunc
	// running is locked for writing while the servers are stopped.
	running   sync.RWMutex
	processes []*Process
	// manager runs on managerCA, and should on published.
	manager   *Process
	managerCA []byte
	published atomic.Pointer[[]byte]
}

// StartKubernetes starts the servers on the subnet's first address, with their files in dir,
// and returns once they are ready.
func StartKubernetes(ctx context.Context, dir string, subnet *Subnet, ca KeyPair) (*Kubernetes, error) {
	return startKubernetes(ctx, dir, subnet, ca, false, nil)
}

func startKubernetes(
	ctx context.Context, dir string, subnet *Subnet, ca KeyPair, controlled bool, secretbox []byte,
) (*Kubernetes, error) {
	k, err := newKubernetes(dir, subnet, ca)
	if err != nil {
		return nil, err
	}
	if k.Controlled, k.encrypts = controlled, secretbox != nil; k.encrypts {
		config := fmt.Appendf(nil, encryptionConfig, secretboxKeyName, base64.StdEncoding.EncodeToString(secretbox))
		if err := os.WriteFile(filepath.Join(dir, "encryption.yaml"), config, 0o600); err != nil {
			return nil, err
		}
	}
	if err := k.start(ctx, nil); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func newKubernetes(dir string, subnet *Subnet, ca KeyPair) (*Kubernetes, error) {
	k := &Kubernetes{Address: subnet.Address(1) + ":6443", CA: ca, dir: dir, host: subnet.Address(1)}
	k.published.Store(&ca.Cert)
	k.life, k.end = context.WithCancel(context.Background())
	if err := k.writeCertificates(dir, subnet); err != nil {
		return nil, err
	}
	k.Config = &rest.Config{
		Host:            "https://" + k.Address,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert, CertData: k.Admin.Cert, KeyData: k.Admin.Key},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	return k, nil
}

func (k *Kubernetes) writeCertificates(dir string, subnet *Subnet) (err error) {
	admin := pkix.Name{CommonName: adminName, Organization: []string{"system:masters"}}
	if k.Admin, err = k.CA.Issue(admin); err != nil {
		return err
	}
	hosts := []string{"localhost", "127.0.0.1"}
	for host := 1; host <= SubnetSize; host++ {
		hosts = append(hosts, subnet.Address(host))
	}
	server, err := k.CA.Issue(pkix.Name{CommonName: "kube-apiserver"}, append(hosts, "kubernetes")...)
	if err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(dir, 0o700),
		os.WriteFile(filepath.Join(dir, "ca.crt"), k.CA.Cert, 0o600),
		os.WriteFile(filepath.Join(dir, "server.crt"), server.Cert, 0o600),
		os.WriteFile(filepath.Join(dir, "server.key"), server.Key, 0o600),
	)
}

func (k *Kubernetes) etcdURL(port string) string { return "http://" + k.host + ":" + port }

// startEtcd writes the keys before any API server can see that they are missing.
func (k *Kubernetes) startEtcd(ctx context.Context, keys map[string][]byte) error {
	clientURL, peerURL := k.etcdURL("2379"), k.etcdURL("2380")
	etcd, err := k.run("etcd", "--data-dir="+etcdFolder, "--unsafe-no-fsync",
		"--heartbeat-interval=20", "--election-timeout=100",
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	for key, value := range keys {
		put := func() error { return k.callEtcd(ctx, "kv/put", etcdKey{[]byte(key), value}, nil) }
		if err := etcd.Await(ctx, put); err != nil {
			return err
		}
	}
	return nil
}

func (k *Kubernetes) start(ctx context.Context, keys map[string][]byte) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err := k.startEtcd(ctx, keys); err != nil {
		return err
	}
	args := []string{
		"--etcd-servers=" + k.etcdURL("2379"), "--endpoint-reconciler-type=none",
		"--bind-address=" + k.host, "--advertise-address=" + k.host, "--secure-port=6443",
		"--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt",
		"--service-account-key-file=server.key", "--service-account-signing-key-file=server.key",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
		"--allow-privileged", "--kubelet-preferred-address-types=InternalIP",
		// These only cost time.
		"--enable-priority-and-fairness=false", "--watch-cache=false", "--profiling=false",
	}
	if !k.Controlled {
		// These would leave work that nothing does.
		args = append(args, "--enable-garbage-collector=false",
			"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection")
	}
	if k.encrypts {
		args = append(args, "--encryption-provider-config=encryption.yaml")
	}
	server, err := k.run("kube-apiserver", args...)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(k.Config)
	if err != nil {
		return err
	}
	err = server.Await(ctx, func() error {
		if err := client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
		// The system namespaces come a moment after readiness.
		for _, name := range []string{metav1.NamespaceSystem, metav1.NamespaceDefault, "kube-node-lease"} {
			if _, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || !k.Controlled {
		return err
	}
	return k.startControllers(ctx, client)
}

func (k *Kubernetes) run(program string, args ...string) (*Process, error) {
	command := exec.Command(program, args...)
	command.Dir = k.dir
	// Much of a short life would otherwise go to collecting garbage.
	command.Env = []string{"GOGC=400"}
	process, err := StartProcess(command, filepath.Join(k.dir, program+".log"))
	if err == nil {
		k.processes = append(k.processes, process)
	}
	return process, err
}

// Close kills the servers.
func (k *Kubernetes) Close() {
	if k.Memory != nil {
		_ = k.Memory.server.Close()
	}
	k.end()
	k.running.Lock()
	defer k.running.Unlock()
	k.kill()
}

func (k *Kubernetes) kill() {
	for _, process := range k.processes {
		process.Kill()
	}
	k.processes = nil
}
