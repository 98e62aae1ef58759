package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config"
	talossecrets "github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// wantNowhere fails if a file under the folder, or the outcome, holds one of the secrets.
func wantNowhere(t *testing.T, o outcome, folder string, markers ...string) {
	t.Helper()
	texts := map[string]string{"the output": o.String()}
	check(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		texts[path] = string(data)
		return err
	}))
	for where, text := range texts {
		for _, marker := range markers {
			if strings.Contains(text, marker) {
				t.Errorf("%s holds the secret %q", where, marker)
			}
		}
	}
}

func wantInFile(t *testing.T, s shell, path string, texts ...string) {
	t.Helper()
	content := s.read(t, path)
	for _, text := range texts {
		if strings.Count(content, text) != 1 {
			t.Errorf("%s does not have %q once:\n%s", path, text, content)
		}
	}
}

// newMigration has a talhelper repository in old/, whose one node has some more fields.
func newMigration(t *testing.T, node string) shell {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	check(t, err)
	s := newShell(t, t.TempDir(), "SOPS_AGE_KEY="+key.String())
	// This contract's keys are all quick to make.
	bundle, err := talossecrets.NewBundle(talossecrets.NewClock(), config.TalosVersion1_6)
	check(t, err)
	talsecret, err := yaml.Marshal(bundle)
	check(t, err)
	for path, plain := range map[string][]byte{
		"old/talsecret.sops.yaml": talsecret, "old/hidden.yaml": []byte("HOST: shown\nSITE: marker-site\n"),
	} {
		sealed, err := sops.Encrypt(plain, []string{key.Recipient().String()})
		check(t, err)
		s.write(t, path, string(sealed))
	}
	s.write(t, "old/talconfig.yaml", `clusterName: small
talosVersion: v1.12.6
kubernetesVersion: v1.34.3
endpoint: https://192.0.2.11:6443
nodes:
  - {ipAddress: 192.0.2.11, controlPlane: true, installDisk: /dev/sda, `+node+"}\n")
	return s
}

// The rules of an import are tested in its own package.
func TestImportTalhelperTakesItsFlags(t *testing.T) {
	t.Parallel()
	s := newMigration(t, `hostname: "${HOST}", nodeLabels: {site: "${SITE}"}, rack: 4`)
	check(t, os.Rename(filepath.Join(s.dir, "old", "talsecret.sops.yaml"), filepath.Join(s.dir, "old", "keys.yaml")))
	args := []string{"import", "talhelper", "old/talconfig.yaml", "--name", "new"}
	for _, next := range []struct{ refusal, flag string }{
		{"talconfig.yaml:6: variable HOST is not set", "--env-file=old/hidden.yaml"},
		{`unknown key "rack"`, "--ignore-unknown"},
		{"--reveal HOST", "--reveal=HOST"},
		{"--secret-file", "--secret-file=old/keys.yaml"},
	} {
		wantNowhere(t, s.run(t, args...).wantCode(t, 2).wantText(t, next.refusal), t.TempDir(), "marker-", "shown")
		args = append(args, next.flag)
	}
	result := s.ok(t, args...).wantText(t, `unknown key "rack" was left out`)
	wantNowhere(t, result, filepath.Join(s.dir, "clusters"), "marker-")
	s.with("SOPS_AGE_KEY=").ok(t, "validate")
	s.ok(t, "render", "-o", "out")
	wantInFile(t, s, "out/new/shown.yaml", "site: marker-site")
	s.run(t, args...).wantCode(t, 2).wantText(t, "already exists")
}

func TestImportTalhelperNeedsNoKeyForTheSecretsAlone(t *testing.T) {
	t.Parallel()
	s := newMigration(t, "hostname: cp1")
	s.with("SOPS_AGE_KEY=").ok(t, "import", "talhelper", "old/talconfig.yaml")
	if s.read(t, "clusters/small/talsecret.sops.yaml") != s.read(t, "old/talsecret.sops.yaml") {
		t.Error("the secrets were not carried over as they are")
	}
	s.ok(t, "render", "-o", t.TempDir())
}
