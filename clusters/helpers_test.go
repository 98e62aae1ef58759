package clusters_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

const specFile = "clusters/a/cluster.yaml"

const talosBase = `apiVersion: gitopsctl/v1
kind: Cluster
talos: {version: v1.12.6, contract: v1.12, secrets: clusters/a/secrets.yaml}
kubernetes: {version: v1.34.3}
vip: {address: 192.0.2.10, interface: eth0}
nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane}
  - {name: worker1, address: 192.0.2.21, role: worker}
`

const k3sBase = `apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.32.0+k3s1, secrets: clusters/a/token.yaml}
nodes:
  - {name: server1, address: 192.0.2.31, role: controlplane}
`

// bundle has the shape of a Talos secrets bundle, which is all that Load looks at.
const bundle = `cluster: {id: id-MARKER, secret: secret-MARKER}
secrets: {bootstraptoken: bootstrap-MARKER}
trustdinfo: {token: trustd-MARKER}
certs:
  etcd: &pair {crt: crt-MARKER, key: key-MARKER}
  k8s: *pair
  k8saggregator: *pair
  k8sserviceaccount: {key: account-MARKER}
  os: *pair
`

// files maps paths to content. Content that starts with "-> " makes a symlink.
type files map[string]string

// talos is a valid cluster "a" with some lines laid over it. They start at line 1 of its spec.
func talos(lines string, more ...files) fstest.MapFS {
	return fleet(lines+"\nextends: ../../talos.yaml\n", more...)
}

func k3s(lines string, more ...files) fstest.MapFS {
	return fleet(lines+"\nextends: ../../k3s.yaml\n", more...)
}

func fleet(spec string, more ...files) fstest.MapFS {
	fsys := fstest.MapFS{}
	for _, set := range append([]files{{
		specFile: spec, "talos.yaml": talosBase, "k3s.yaml": k3sBase, "clusters/a/secrets.yaml": bundle,
		"clusters/a/token.yaml": "token: token-MARKER\n", "clusters/a/vars.yaml": "password: password-MARKER\n",
	}}, more...) {
		for name, content := range set {
			fsys[name] = &fstest.MapFile{Data: []byte(content)}
			if target, ok := strings.CutPrefix(content, "-> "); ok {
				fsys[name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
			}
		}
	}
	return fsys
}

func load(t testing.TB, fsys fs.FS) *clusters.Cluster {
	t.Helper()
	return loadWith(t, fsys, clusters.Options{})
}

func loadWith(t testing.TB, fsys fs.FS, opts clusters.Options) *clusters.Cluster {
	t.Helper()
	c, err := clusters.Load(fsys, "a", opts)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// wantProblems wants one problem for each text, in order, and no secret in any.
func wantProblems(t *testing.T, fsys fs.FS, texts ...string) {
	t.Helper()
	_, err := clusters.Load(fsys, "a", clusters.Options{})
	problems, _ := errors.AsType[clusters.Problems](err)
	if len(problems) != len(texts) || strings.Contains(problems.Error(), "MARKER") {
		t.Fatalf("want %d problems without secrets, got:\n%.2000v", len(texts), err)
	}
	for i, text := range texts {
		for part := range strings.SplitSeq(text, "…") {
			if !strings.Contains(problems[i].Error(), part) {
				t.Errorf("want %q in:\n%v", part, problems[i])
			}
		}
	}
}

// wantJSON compares a value by its JSON, written with single quotes.
func wantJSON(t *testing.T, got any, want string) {
	t.Helper()
	text, err := json.Marshal(got)
	if got := strings.ReplaceAll(string(text), `"`, "'"); err != nil || got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func patchesOf(n clusters.Node) (texts []string) {
	for _, patch := range n.Patches {
		texts = append(texts, strings.TrimSpace(string(patch.YAML)))
	}
	return texts
}

// useNewKey makes a new age key the only one that can be found, and returns what encrypts to it.
func useNewKey(t *testing.T) (recipient string, encrypt func(string) string) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("SOPS_AGE_KEY", identity.String())
	recipient = identity.Recipient().String()
	return recipient, func(plain string) string {
		sealed, err := sops.Encrypt([]byte(plain), []string{recipient})
		if err != nil {
			t.Fatal(err)
		}
		return string(sealed)
	}
}
