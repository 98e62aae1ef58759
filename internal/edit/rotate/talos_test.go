package rotate_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/rotate"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

const (
	talosSecretsFile = "clusters/a/secrets.yaml"
	talosSpec        = `apiVersion: gitopsctl/v1
kind: Cluster
talos: {version: v1.12.6, contract: v1.12, secrets: secrets.yaml}
kubernetes: {version: v1.34.3}
nodes: [{name: cp1, address: 127.0.0.11, role: controlplane}]
`
)

type talosFleet struct {
	sops.Fleet
	t      *testing.T
	bundle *secrets.Bundle
}

// newTalosFleet leaves the secrets plain for a nil selection.
func newTalosFleet(t *testing.T, selection *sops.Selection) *talosFleet {
	f := &talosFleet{t: t, Fleet: sops.Fleet{Root: t.TempDir()}}
	f.Write = func(name string, text []byte) error { return os.WriteFile(filepath.Join(f.Root, name), text, 0o600) }
	identity, err := age.GenerateX25519Identity()
	f.must(err)
	t.Setenv("SOPS_AGE_KEY", identity.String())
	f.bundle, err = secrets.NewBundle(secrets.NewFixedClock(time.Now()), config.TalosVersion1_6)
	f.must(err)
	text, err := yaml.Marshal(f.bundle)
	f.must(err)
	text = bytes.Replace(text, []byte("trustdinfo:"), []byte("# ask Ada\ntrustdinfo:"), 1)
	text = bytes.Replace(text, []byte(f.bundle.TrustdInfo.Token), []byte(f.bundle.TrustdInfo.Token+" # and Bo"), 1)
	if selection != nil {
		text, err = sops.Rule{Recipients: []string{identity.Recipient().String()}, Selection: *selection}.Encrypt(text)
		f.must(err)
	}
	f.must(os.MkdirAll(filepath.Join(f.Root, "clusters/a"), 0o755))
	f.must(f.Write(talosSecretsFile, text))
	f.must(f.Write("clusters/a/cluster.yaml", []byte(talosSpec)))
	return f
}

func (f *talosFleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *talosFleet) text() string {
	text, err := os.ReadFile(filepath.Join(f.Root, talosSecretsFile))
	f.must(err)
	return string(text)
}

func TestTalosRotationsKeepWhatTheyReplace(t *testing.T) {
	for name, selection := range map[string]*sops.Selection{
		"plain": nil, "encrypted": {}, "certificates in the clear": {EncryptedRegex: "key|token|secret"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newTalosFleet(t, selection)
			for _, what := range []string{"talos-ca", "Kubernetes-CA", "tokens", "talos-ca"} {
				f.must(rotate.Talos.File(f.Fleet, talosSecretsFile, what))
			}
			_, err := clusters.Load(os.DirFS(f.Root), "a", clusters.Options{Offline: true})
			f.must(err)
			c, err := clusters.Load(os.DirFS(f.Root), "a", clusters.Options{})
			f.must(err)
			var now secrets.Bundle
			f.must(yaml.Unmarshal(c.Talos.Secrets, &now))
			f.must(now.Validate())

			previous, old := c.Talos.Previous, f.bundle
			if len(previous) != 4 || !bytes.Equal(previous[3].TalosCA.Key, old.Certs.OS.Key) ||
				!bytes.Equal(previous[2].KubernetesCA.Certificate, old.Certs.K8s.Crt) ||
				previous[1].BootstrapToken != old.Secrets.BootstrapToken ||
				previous[1].TrustdToken != old.TrustdInfo.Token {
				t.Fatalf("previous has %d entries, or not the old secrets, the latest first", len(previous))
			}
			if bytes.Equal(now.Certs.OS.Key, previous[0].TalosCA.Key) ||
				bytes.Equal(now.Certs.K8s.Key, old.Certs.K8s.Key) ||
				now.Secrets.BootstrapToken[:6] == old.Secrets.BootstrapToken[:6] ||
				now.TrustdInfo.Token == old.TrustdInfo.Token {
				t.Error("a secret is not new")
			}
			if !bytes.Equal(now.Certs.Etcd.Key, old.Certs.Etcd.Key) ||
				bytes.Contains(c.Talos.Secrets, []byte("previous")) {
				t.Error("the bundle has changed in more than what was rotated")
			}
			for _, token := range []string{now.TrustdInfo.Token, old.TrustdInfo.Token} {
				if !slices.Contains(c.Sensitive, token) || strings.Contains(f.text(), token) != (selection == nil) {
					t.Error("a token is not masked, or the file is not as encrypted as it was")
				}
			}
			plain := []byte(f.text())
			if selection != nil {
				plain, err = sops.Decrypt(plain)
				f.must(err)
			}
			if !bytes.Contains(plain, []byte("# ask Ada")) || !bytes.Contains(plain, []byte("# and Bo")) {
				t.Error("a comment is gone")
			}
		})
	}
}

func TestATalosRotationKeepsOtherCiphertext(t *testing.T) {
	f := newTalosFleet(t, &sops.Selection{})
	before := f.text()
	f.must(rotate.Talos.File(f.Fleet, talosSecretsFile, "tokens"))
	var changed []string
	for line := range strings.Lines(before) {
		if key, _, _ := strings.Cut(strings.TrimSpace(line), ":"); !strings.Contains(f.text(), line) {
			changed = append(changed, key)
		}
	}
	changed = slices.DeleteFunc(changed, func(key string) bool { return key == "lastmodified" })
	if want := []string{"bootstraptoken", "token", "mac"}; !slices.Equal(changed, want) {
		t.Errorf("the lines that changed are %q, want %q", changed, want)
	}
}

func TestARefusedTalosRotationChangesNothing(t *testing.T) {
	for _, test := range []struct {
		what      string
		selection sops.Selection
		want      string
	}{
		{"etcd-ca", sops.Selection{}, "etcd-ca cannot be rotated: members with different CAs"},
		{"everything", sops.Selection{}, "these can be rotated: talos-ca, kubernetes-ca, tokens"},
		{"tokens", sops.Selection{EncryptedRegex: "^key$"}, `in the clear, under the key "bootstraptoken"`},
		{"talos-ca", sops.Selection{UnencryptedRegex: "^prev"}, `in the clear, under the key "key"`},
	} {
		f := newTalosFleet(t, &test.selection)
		before := f.text()
		err := rotate.Talos.File(f.Fleet, talosSecretsFile, test.what)
		if err == nil || !strings.Contains(err.Error(), test.want) || f.text() != before {
			t.Errorf("%s: the error is %v, want %q and the file as it was", test.what, err, test.want)
		}
	}
}

func TestADamagedPreviousIsReportedWithItsLine(t *testing.T) {
	for _, previous := range []string{
		"previous: text", "previous: [text]", "previous: [{certs: {etcd: {crt: YQ==, key: YQ==}}}]",
		"previous: [{certs: {os: {crt: YQ==}}}]", "previous: [{certs: {os: {crt: YQ==, key: YQ==}}}]",
		"previous: [{trustdinfo: {token: [a]}}]", "previous: [{trustdinfo: {token: }}]",
	} {
		f := newTalosFleet(t, nil)
		f.must(f.Write(talosSecretsFile, []byte("# first\n"+previous+"\n"+f.text())))
		_, err := clusters.Load(os.DirFS(f.Root), "a", clusters.Options{})
		if err == nil || !strings.Contains(err.Error(), talosSecretsFile+":2: ") {
			t.Errorf("%s: the error is %v", previous, err)
		}
	}
}
