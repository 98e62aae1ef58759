package live

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func loneServer(k3sConfig map[string]any) *k3s.Found {
	return &k3s.Found{
		Version: "v1.33.7+k3s1", Token: "the-clusters-token", EmbeddedEtcd: true, Endpoint: "https://127.0.0.2:6443",
		PodCIDRs: []string{"10.42.0.0/16"}, ServiceCIDRs: []string{"10.43.0.0/16"}, DNSDomain: "cluster.local",
		Nodes: []k3s.FoundNode{{Name: "s1", Address: "127.0.0.2", Role: clusters.ControlPlane, K3sConfig: k3sConfig}},
	}
}

// importK3s returns the cluster that was written, and the text of its spec with the notes.
func importK3s(t *testing.T, found *k3s.Found) (c *clusters.Cluster, text string, err error) {
	t.Helper()
	t.Setenv("SOPS_AGE_KEY", must(age.GenerateX25519Identity()).String())
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	d, root := importer.New("edge", source), t.TempDir()
	if err := adoptK3s(d, found, clusters.SSH{User: "root"}); err != nil {
		return nil, "", err
	}
	if _, err := d.Write(root); err != nil {
		return nil, "", err
	}
	spec := must(os.ReadFile(filepath.Join(root, d.Dir(), importer.SpecFile)))
	c, err = clusters.Load(os.DirFS(root), "edge", clusters.Options{})
	return c, string(spec) + strings.Join(d.Notes, "\n"), err
}

func TestAK3sNodeKeepsItsOwnVersion(t *testing.T) {
	found := loneServer(nil)
	for _, agent := range [][2]string{{"3", "v1.32.5+k3s1"}, {"4", found.Version}} {
		found.Nodes = append(found.Nodes, k3s.FoundNode{
			Name: "a" + agent[0], Address: "127.0.0." + agent[0], Role: clusters.Worker, Version: agent[1],
		})
	}
	c, text, err := importK3s(t, found)
	if err != nil {
		t.Fatal(err)
	}
	if c.K3s.Version != found.Version || c.VersionOf(c.Nodes[1]) != "v1.32.5+k3s1" ||
		strings.Count(text, "k3sVersion:") != 1 {
		t.Errorf("got\n%s", text)
	}
}

func TestAK3sValueThatIsRefusedIsImportedWithANote(t *testing.T) {
	for key, value := range map[string]string{
		"etcd-s3-endpoint": "https://s3.test", "etcd-snapshot-schedule-cron": "0 0 */6 * * *",
		"etcd-snapshot-dir": "backups",
	} {
		c, text, err := importK3s(t, loneServer(map[string]any{key: value}))
		if err != nil {
			t.Errorf("%s: %v", key, err)
		} else if _, note, _ := strings.Cut(text, "clusters/edge/cluster.yaml:"); c.Nodes[0].K3sConfig[key] != value ||
			!strings.Contains(note, "k3sConfig."+key) || strings.Contains(text, "no key") {
			t.Errorf("%s: got\n%s", key, text)
		}
	}
	// No edit of the spec would make this cluster one that we can manage.
	if _, text, err := importK3s(t, loneServer(map[string]any{"disable-agent": true})); err == nil {
		t.Errorf("a server without an agent: got\n%s", text)
	}
}

func TestAnyRegistryLoginIsImported(t *testing.T) {
	for _, login := range []clusters.RegistryAuth{
		{Username: "puller", Password: "marker: 'x' #y"},
		{Username: "puller", Password: "01234567"},
		{Username: "puller", Password: "12345678"},
		{Username: "puller", Password: "password"},
		{Username: "puller", Password: "registry"},
		{Username: "marker", Password: "marker"},
		{Username: "ghp_marker0123456789012345678901234567", Password: "x-oauth-basic"},
		{Auth: "dTptYXJrZXI="},
		{IdentityToken: "marker"},
	} {
		found := loneServer(nil)
		found.Registries = clusters.Registries{
			Mirrors: map[string]clusters.RegistryMirror{"docker.io": {Endpoint: []string{"https://registry.test"}}},
			Configs: map[string]clusters.RegistryConfig{"registry.test": {Auth: login}},
		}
		c, text, err := importK3s(t, found)
		if err != nil {
			t.Errorf("%+v: %v", login, err)
		} else if c.K3s.Registries.Configs["registry.test"].Auth != login || !strings.Contains(text, "${{ secrets.") ||
			strings.Contains(text, "marker") || strings.Contains(text, "234567") || strings.Contains(text, "dTpt") {
			t.Errorf("%+v: got\n%s", login, text)
		}
	}
}
