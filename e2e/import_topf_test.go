package e2e

import (
	"path/filepath"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// The rules of an import are tested in its own package.
func TestImportTopfTakesItsFlags(t *testing.T) {
	t.Parallel()
	s := newMigration(t, "hostname: unused")
	recipients := sops.Recipients([]byte(s.read(t, "old/talsecret.sops.yaml")))
	rule := sops.Rule{Recipients: recipients, Selection: sops.Selection{EncryptedRegex: "^(ip|site)$"}}
	sealed, err := rule.Encrypt([]byte(`clusterName: small
clusterEndpoint: https://192.0.2.10:6443
talosVersion: v1.13.2
kubernetesVersion: v1.34.3
rack: 4
data: {site: marker-site}
nodes:
  - {host: cp1, ip: 192.0.2.11, role: control-plane}
`))
	check(t, err)
	s.write(t, "old/topf.yaml", string(sealed))
	s.write(t, "old/all/site.yaml.tpl",
		"machine:\n  install: {disk: /dev/sda}\n  nodeAnnotations:\n"+
			"    site: {{ .Data.site }}\n    a: see ref+op://a\n")
	args := []string{"import", "topf", "old/topf.yaml", "--name", "new", "--contract", "v1.12"}
	for _, next := range []struct{ refusal, flag string }{
		{`topf.yaml:5: unknown key "rack"`, "--ignore-unknown"},
		{"--reveal nodes.ip", "--reveal=nodes.ip"},
		{"--secret-file", "--secret-file=old/talsecret.sops.yaml"},
		{"--keep-references", "--keep-references"},
	} {
		wantNowhere(t, s.run(t, args...).wantCode(t, 2).wantText(t, next.refusal), t.TempDir(), "marker-")
		args = append(args, next.flag)
	}
	wantNowhere(t, s.ok(t, args...), filepath.Join(s.dir, "clusters"), "marker-")
	wantInFile(t, s, "clusters/new/cluster.yaml", "contract: v1.12")
	s.with("SOPS_AGE_KEY=").ok(t, "validate")
	s.ok(t, "render", "-o", "out")
	wantInFile(t, s, "out/new/cp1.yaml", "site: marker-site")
	s.run(t, args...).wantCode(t, 2).wantText(t, "already exists")
}
