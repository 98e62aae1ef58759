package sim

import (
	"bytes"
	"context"
	"crypto/x509/pkix"
	"os"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// StartControlPlane is StartKubernetes with a real kube-controller-manager and kube-scheduler.
// If it is given a secretbox key, it encrypts Secrets as on Talos.
func StartControlPlane(
	ctx context.Context, dir string, subnet *Subnet, ca KeyPair, secretbox []byte,
) (*Kubernetes, error) {
	return startKubernetes(ctx, dir, subnet, ca, true, secretbox)
}

func (k *Kubernetes) startControllers(ctx context.Context, client kubernetes.Interface) error {
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"lab": {Server: k.Config.Host, CertificateAuthorityData: k.CA.Cert},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			"lab": {ClientCertificateData: k.Admin.Cert, ClientKeyData: k.Admin.Key},
		},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, filepath.Join(k.dir, "controllers.kubeconfig"))
	if err != nil {
		return err
	}
	if _, err := k.run("kube-scheduler", controllerFlags...); err != nil {
		return err
	}
	err = k.startManager()
	if err != nil {
		return err
	}
	// No pod is admitted before its namespace has this account.
	return k.manager.Await(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		for _, namespace := range []string{metav1.NamespaceSystem, metav1.NamespaceDefault} {
			_, err := client.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// controllerFlags say that a controller serves nothing, and is the only one of its kind.
var controllerFlags = []string{
	"--kubeconfig=controllers.kubeconfig", "--secure-port=0", "--leader-elect=false", "--profiling=false",
	"--kube-api-qps=200", "--kube-api-burst=400",
}

func (k *Kubernetes) startManager() (err error) {
	k.managerCA = *k.published.Load()
	if err := os.WriteFile(filepath.Join(k.dir, "published.crt"), k.managerCA, 0o600); err != nil {
		return err
	}
	k.manager, err = k.run("kube-controller-manager", slices.Concat(controllerFlags, []string{
		"--root-ca-file=published.crt", "--service-account-private-key-file=server.key",
		// The default is a folder of the host, which it would create.
		"--flex-volume-plugin-dir=volume-plugins",
		// The machines reboot within a second, so a Node's taints must follow sooner than usual.
		"--node-monitor-period=500ms",
	})...)
	return err
}

// publish has the controller manager put a CA in every namespace. It reads that only as it starts.
func (k *Kubernetes) publish(ca []byte) {
	if before := k.published.Swap(&ca); !k.Controlled || bytes.Equal(*before, ca) {
		return
	}
	go func() {
		k.running.Lock()
		defer k.running.Unlock()
		if k.life.Err() == nil && k.manager != nil && !bytes.Equal(k.managerCA, *k.published.Load()) {
			k.manager.Kill()
			// A start that fails shows as a CA that is never published.
			_ = k.startManager()
		}
	}()
}

// NodeClient has the rights of a node's kubelet, and no others.
func (k *Kubernetes) NodeClient(name string) (kubernetes.Interface, error) {
	pair, err := k.CA.Issue(pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}})
	if err != nil {
		return nil, err
	}
	config := rest.CopyConfig(k.Config)
	config.CertData, config.KeyData = pair.Cert, pair.Key
	return kubernetes.NewForConfig(config)
}
