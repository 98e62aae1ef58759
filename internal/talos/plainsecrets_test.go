package talos

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// storage is a real etcd on loopback, to which one real API server after another is attached.
type storage struct {
	dir, etcd string
	subnet    *sim.Subnet
	client    *http.Client
	servers   int
}

func newStorage(t *testing.T) *storage {
	subnet, err := sim.NewSubnet()
	must(t, err)
	t.Cleanup(subnet.Close)
	ca, err := sim.NewCA("kubernetes")
	must(t, err)
	server, err := ca.Issue(pkix.Name{CommonName: "kube-apiserver"}, "kubernetes")
	must(t, err)
	s := &storage{dir: t.TempDir(), etcd: "http://" + subnet.Address(1) + ":2379", subnet: subnet}
	s.client = &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: ca.Pool(), ServerName: "kubernetes"}, DisableKeepAlives: true,
	}}
	for name, content := range map[string][]byte{
		"server.crt": server.Cert, "server.key": server.Key, "tokens.csv": []byte("token,admin,1,system:masters"),
	} {
		must(t, os.WriteFile(filepath.Join(s.dir, name), content, 0o600))
	}
	peer := "http://" + subnet.Address(1) + ":2380"
	s.start(t, "etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls="+s.etcd,
		"--advertise-client-urls="+s.etcd, "--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer,
		"--initial-cluster=default="+peer)
	return s
}

func (s *storage) start(t *testing.T, program string, args ...string) *sim.Process {
	command := exec.Command(program, args...)
	command.Dir, command.Env = s.dir, []string{"GOGC=400"}
	process, err := sim.StartProcess(command, filepath.Join(t.TempDir(), "log"))
	must(t, err)
	t.Cleanup(process.Kill)
	return process
}

func (s *storage) call(t *testing.T, method, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	if request.Header.Set("Content-Type", "application/json"); strings.HasPrefix(url, "https:") {
		request.Header.Set("Authorization", "Bearer token")
	}
	response, err := s.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode >= 300 {
		err = fmt.Errorf("%s: %s", response.Status, text)
	}
	return string(text), err
}

// serve runs an API server with the resources of an encryption config, until its /readyz says the given words.
func (s *storage) serve(t *testing.T, resources, readiness string) (secrets string, stop func()) {
	s.servers++
	host, file := s.subnet.Address(1+s.servers), fmt.Sprint("encryption", s.servers)
	content := "apiVersion: v1\nkind: EncryptionConfig\n" + resources
	must(t, os.WriteFile(filepath.Join(s.dir, file), []byte(content), 0o600))
	process := s.start(t, "kube-apiserver", "--encryption-provider-config="+file, "--token-auth-file=tokens.csv",
		"--etcd-servers="+s.etcd, "--bind-address="+host, "--advertise-address="+host,
		"--endpoint-reconciler-type=none", "--tls-cert-file=server.crt", "--tls-private-key-file=server.key",
		"--service-account-key-file=server.key", "--service-account-signing-key-file=server.key",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16",
		"--enable-priority-and-fairness=false", "--watch-cache=false")
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	must(t, process.Await(ctx, func() error {
		text, err := s.call(t, http.MethodGet, "https://"+host+":6443/readyz?verbose", "")
		if !strings.Contains(text, readiness) {
			return fmt.Errorf("readyz says %q (%w)", text, err)
		}
		_, err = s.call(t, http.MethodGet, "https://"+host+":6443/api/v1/namespaces/kube-system", "")
		return err
	}))
	return "https://" + host + ":6443/api/v1/namespaces/kube-system/secrets", process.Kill
}

// stored returns a Secret as etcd holds it.
func (s *storage) stored(t *testing.T, name string) string {
	key := base64.StdEncoding.EncodeToString([]byte("/registry/secrets/kube-system/" + name))
	text, err := s.call(t, http.MethodPost, s.etcd+"/v3/kv/range", `{"key": "`+key+`"}`)
	must(t, err)
	var reply struct{ KVs []struct{ Value string } }
	must(t, yaml.Unmarshal([]byte(text), &reply))
	value, err := base64.StdEncoding.DecodeString(reply.KVs[0].Value)
	must(t, err)
	return string(value)
}

// A cluster's Secrets may be from three ages: before it had a key, before Talos 1.3, and since.
func TestTheRealAPIServerReadsEverySecretAfterTheMove(t *testing.T) {
	t.Parallel()
	move := func(secrets string) *reading {
		return between(t, strings.Replace(onOldContract, "}", secrets+"}", 1),
			strings.Replace(onNewContract, "}", secrets+"}", 1)).readings[0]
	}
	young, old := move(""), move(", secrets: with-aescbc.yaml")
	if old.stored.active.text("cluster.aescbcEncryptionSecret") != aescbcKey {
		t.Fatal("the old contract does not have the bundle's key")
	}
	// This is what Talos makes of the old fields, each if it is set.
	secretbox := old.stored.active.text("cluster.secretboxEncryptionSecret")
	providers := []string{
		"{secretbox: {keys: [{name: key2, secret: '" + secretbox + "'}]}}",
		"{aescbc: {keys: [{name: key1, secret: '" + aescbcKey + "'}]}}",
		"{identity: {}}",
	}
	prefixes := map[string]string{
		"plain": "k8s\x00", "aescbc": "k8s:enc:aescbc:v1:key1:", "secretbox": "k8s:enc:secretbox:v1:key2:",
	}
	s := newStorage(t)
	store := func(name string, providers ...string) {
		resources := "resources: [{resources: [secrets], providers: [" + strings.Join(providers, ", ") + "]}]"
		secrets, stop := s.serve(t, resources, "readyz check passed")
		defer stop()
		secret := `{"metadata": {"name": "` + name + `"}, "stringData": {"a": "hello"}}`
		_, err := s.call(t, http.MethodPost, secrets, secret)
		must(t, err)
		if !strings.HasPrefix(s.stored(t, name), prefixes[name]) {
			t.Fatalf("%s is stored in another way", name)
		}
	}
	wantReadable := func(what string, c *config, readiness string, want map[string]bool) {
		resources, err := yamlnode.Write(c.get(talosdoc.EncryptionKind + ".config"))
		must(t, err)
		secrets, stop := s.serve(t, string(resources), readiness)
		defer stop()
		for name, readable := range want {
			text, err := s.call(t, http.MethodGet, secrets+"/"+name, "")
			read, failed := strings.Contains(text, `"aGVsbG8="`), strings.HasPrefix(fmt.Sprint(err), "500")
			if read != readable || failed == readable {
				t.Errorf("%s: reading the %s Secret gives %q and %v", what, name, text, err)
			}
		}
	}

	store("plain", providers[2])
	store("secretbox", providers[0], providers[2])
	wantReadable("as sent", young.wanted, "readyz check passed", map[string]bool{"plain": true, "secretbox": true})
	store("aescbc", providers[1], providers[0], providers[2])
	wantReadable("as sent, with an aescbc key", old.wanted, "readyz check passed",
		map[string]bool{"plain": true, "aescbc": true, "secretbox": true})
	wantReadable("as generated", young.rendered, "[-]informer-sync failed",
		map[string]bool{"plain": false, "aescbc": false, "secretbox": true})
}

func TestOnlyAClusterThatHasTheFallbackKeepsIt(t *testing.T) {
	touched := withDocument(talosdoc.EncryptionKind, "config: {resources: []}")
	writtenDown := withDocument(talosdoc.EncryptionKind,
		"config: {resources: [{resources: [secrets], providers: [{identity: {}}]}]}")
	for _, c := range []struct {
		before, after string
		want          bool
	}{
		{onOldContract, onNewContract, true},
		{onTalos13, onNewContract, true},
		{onNewContract, onNewContract, false},
		{onOldContract, onNewContract + touched, false},
		{onOldContract, onNewContract + writtenDown, true},
		{onNewContract + writtenDown, onNewContract, true},
	} {
		p := between(t, c.before, c.after)
		if proposal, _ := proposeSteps(t, p); len(proposal.Blockers) > 0 != strings.HasSuffix(c.after, touched) {
			t.Errorf("%s to %s: got %+v", c.before, c.after, proposal.Blockers)
		}
		r := p.readings[0]
		keys := r.wanted.documents.StorageKeys()
		if r.wanted.readsPlainSecrets() != c.want || keys[0].Name != "key2" {
			t.Errorf("%s to %s: got %d keys, and first %s", c.before, c.after, len(keys), keys[0].Provider)
		}
	}
}
