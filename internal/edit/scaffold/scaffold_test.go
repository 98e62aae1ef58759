package scaffold

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// newFleet returns a folder with the files, in which KEY stands for the user's public key.
func newFleet(t *testing.T, files map[string]string) string {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("SOPS_AGE_KEY", key.String())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	dir, tree := t.TempDir(), fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(text, "KEY", key.Recipient().String()))}
	}
	if err := os.CopyFS(dir, tree); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestNewClustersLoadWithoutAWarning(t *testing.T) {
	dir := newFleet(t, nil)
	for _, distribution := range []string{"talos", "k3s"} {
		if _, err := Cluster(dir, distribution, distribution); err != nil {
			t.Fatal(err)
		}
		c, err := clusters.Load(os.DirFS(dir), distribution, clusters.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if (c.K3s != nil) != (distribution == "k3s") || len(c.Warnings) > 0 {
			t.Errorf("%s: K3s is %t, with the warnings %v", distribution, c.K3s != nil, c.Warnings)
		}
	}
}

func TestSecretsGetANameThatTheRuleMatchesAndAreEncryptedWhole(t *testing.T) {
	dir := newFleet(t, map[string]string{
		sops.ConfigName: `creation_rules: [{path_regex: '\.sops\.yaml$', encrypted_regex: ^data$, age: KEY}]`,
	})
	if _, err := Cluster(dir, "a", "k3s"); err != nil {
		t.Fatal(err)
	}
	c, err := clusters.Load(os.DirFS(dir), "a", clusters.Options{})
	if err != nil {
		t.Fatal(err)
	}
	stored, err := fs.ReadFile(os.DirFS(dir), "clusters/a/secrets.sops.yaml")
	if err != nil || strings.Contains(string(stored), c.K3s.Token) {
		t.Errorf("the token is not encrypted: %v", err)
	}
}

func TestARefusalLeavesTheFolderAsItWas(t *testing.T) {
	for _, c := range []struct{ name, distribution, want string }{
		{"a", "k3s", "clusters/a/secrets.yaml already exists"},
		{"../b", "k3s", "cannot be the name"},
		{"b", "rke2", "talos or k3s"},
	} {
		dir := newFleet(t, map[string]string{"clusters/a/secrets.yaml": "mine"})
		_, err := Cluster(dir, c.name, c.distribution)
		left, _ := os.ReadDir(dir)
		mine, _ := fs.ReadFile(os.DirFS(dir), "clusters/a/secrets.yaml")
		if !strings.Contains(fmt.Sprint(err), c.want) || len(left) != 1 || string(mine) != "mine" {
			t.Errorf("%+v: got %v, and %v is left", c, err, left)
		}
	}
}

func TestCreateWritesAllOrNothing(t *testing.T) {
	root, err := os.OpenRoot(newFleet(t, map[string]string{"taken": ""}))
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	_, err = create(root, []file{{name: "first"}, {name: "taken"}})
	if left, _ := fs.Glob(root.FS(), "*"); err == nil || fmt.Sprint(left) != "[taken]" {
		t.Errorf("got %v, and %v is left", err, left)
	}
}
