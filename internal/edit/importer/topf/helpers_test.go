package topf

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bundle is one whose keys are all quick to make.
var bundle = sync.OnceValues(func() ([]byte, error) {
	made, err := secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(made)
})

const settings = `clusterName: shed
clusterEndpoint: https://192.0.2.10:6443
talosVersion: v1.13.2
kubernetesVersion: v1.35.1
data:
  domain: example.com
  mtu: 1400
  servers: [192.0.2.1, 192.0.2.2]
nodes:
  - host: cp1
    ip: 192.0.2.11
    role: control-plane
    data: {rack: a, slot: 1}
  - host: w1
    ip: 192.0.2.21
    role: worker
    data: {rack: b, slot: 2, fast: true}
  - host: w2
    ip: 192.0.2.22
    role: worker
    data: {rack: c, slot: 3, fast: true}
  - host: w3
    ip: 192.0.2.23
    role: worker
    data: {rack: d, slot: 4}
`

const hostnamePatch = "apiVersion: v1alpha1\nkind: HostnameConfig\nauto: \"off\"\nhostname: {{ .Node.Host }}\n"

// repository is a folder with a topf repository in old/, and room for a fleet.
type repository struct {
	*testing.T
	dir, recipient string
}

// newRepository has the settings, an encrypted bundle whose key is in the environment, and files as name and text.
func newRepository(t *testing.T, files ...string) repository {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	check(t, err)
	r := repository{t, t.TempDir(), key.Recipient().String()}
	t.Setenv("SOPS_AGE_KEY", key.String())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	plain, err := bundle()
	check(t, err)
	r.write("secrets.yaml", string(plain), "topf.yaml", settings)
	r.seal("secrets.yaml", "")
	r.write("all/00-disk.yaml", "machine: {install: {disk: /dev/vda}}\n", "all/01-name.yaml.tpl", hostnamePatch)
	r.write(files...)
	return r
}

func (r repository) old(name string) string { return filepath.Join(r.dir, "old", name) }

func (r repository) write(files ...string) {
	r.Helper()
	for i := 0; i < len(files); i += 2 {
		check(r.T, os.MkdirAll(filepath.Dir(r.old(files[i])), 0o700))
		check(r.T, os.WriteFile(r.old(files[i]), []byte(files[i+1]), 0o600))
	}
}

func (r repository) link(name, target string) {
	r.Helper()
	check(r.T, os.MkdirAll(filepath.Dir(r.old(name)), 0o700))
	check(r.T, os.Symlink(target, r.old(name)))
}

// edit replaces texts in topf.yaml, given as old and new.
func (r repository) edit(pairs ...string) {
	r.Helper()
	text := r.read("old/topf.yaml")
	for i := 0; i < len(pairs); i += 2 {
		wantTexts(r.T, text, pairs[i])
		text = strings.Replace(text, pairs[i], pairs[i+1], 1)
	}
	r.write("topf.yaml", text)
}

// seal encrypts a file in place: the values under the keys that match, or all.
func (r repository) seal(name, keys string) {
	r.Helper()
	rule := sops.Rule{Recipients: []string{r.recipient}, Selection: sops.Selection{EncryptedRegex: keys}}
	sealed, err := rule.Encrypt([]byte(r.read("old/" + name)))
	check(r.T, err)
	r.write(name, string(sealed))
}

func (r repository) read(path string) string {
	r.Helper()
	content, err := os.ReadFile(filepath.Join(r.dir, path))
	check(r.T, err)
	return string(content)
}

func (r repository) try(options Options) (notes string, err error) {
	options.Path, options.Folder = r.old("topf.yaml"), "new"
	draft, err := Import(options, r.dir)
	if err != nil {
		return "", err
	}
	_, err = draft.Write(r.dir)
	return strings.Join(draft.Notes, "\n"), err
}

// imported is what an import left.
type imported struct {
	*testing.T
	notes string
	// files holds the cluster's folder, and all is that and the notes as one text.
	files   map[string]string
	all     string
	configs map[string]importer.Config
}

// convert wants the import to work, with notes that hold the texts.
func (r repository) convert(options Options, notes ...string) imported {
	r.Helper()
	told, err := r.try(options)
	check(r.T, err)
	wantTexts(r.T, told, notes...)
	got := imported{r.T, told, map[string]string{}, told, map[string]importer.Config{}}
	folder := os.DirFS(filepath.Join(r.dir, "clusters", "new"))
	check(r.T, fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			got.files[path] = r.read("clusters/new/" + path)
			got.all += "\n" + path + "\n" + got.files[path]
		}
		return err
	}))
	c, err := clusters.Load(os.DirFS(r.dir), "new", clusters.Options{})
	check(r.T, err)
	rendered, err := machineconfig.Render(c)
	check(r.T, err)
	for _, n := range rendered.Nodes {
		got.configs[n.Node], err = importer.ParseConfig(n.Files[0].Content)
		check(r.T, err)
	}
	return got
}

// refuse wants the import to fail with the texts and to write nothing, and returns its error.
func (r repository) refuse(options Options, texts ...string) string {
	r.Helper()
	_, err := r.try(options)
	if err == nil {
		r.Fatal("the import worked")
	}
	if _, missing := os.Stat(filepath.Join(r.dir, "clusters")); missing == nil {
		r.Error("something was written")
	}
	wantTexts(r.T, err.Error(), texts...)
	return err.Error()
}

func wantTexts(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("want %q in:\n%s", text, got)
		}
	}
}

func wantNone(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(got, text) {
			t.Errorf("want no %q in:\n%s", text, got)
		}
	}
}

// wantFile wants a file of the cluster's folder to hold the texts.
func (got imported) wantFile(name string, texts ...string) {
	got.Helper()
	if _, ok := got.files[name]; !ok {
		got.Fatalf("there is no %s in:\n%s", name, got.all)
	}
	wantTexts(got.T, got.files[name], texts...)
}

// want checks the values at a path of a node's config, which starts with its document unless that is the main one.
func (got imported) want(node, path, values string) {
	got.Helper()
	keys, document := strings.Split(path, "."), got.configs[node].Main()
	if named := got.configs[node].Find(keys[0]); named != nil {
		keys, document = keys[1:], named
	}
	if have := strings.Join(yamlnode.Scalars(yamlnode.Get(document, keys...)), " "); have != values {
		got.Errorf("%s has %s = %q, want %q", node, path, have, values)
	}
}

// labels is a patch that sets node labels, given as lines.
func labels(lines ...string) string {
	return "machine:\n  nodeLabels:\n    " + strings.Join(lines, "\n    ") + "\n"
}

func san(name string) string { return "machine: {certSANs: [" + name + "]}\n" }
