package talhelper

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config"
	talossecrets "github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// talsecret is a bundle whose keys are all quick to make.
var talsecret = sync.OnceValues(func() ([]byte, error) {
	bundle, err := talossecrets.NewBundle(talossecrets.NewClock(), config.TalosVersion1_6)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(bundle)
})

// migration is a folder with a talhelper repository in old/, and room for a fleet.
type migration struct{ dir, recipient string }

const smallTalconfig = `clusterName: small
talosVersion: v1.12.6
kubernetesVersion: v1.34.3
endpoint: https://192.0.2.11:6443
nodes:
  - hostname: cp1
    ipAddress: 192.0.2.11
    controlPlane: true
    installDisk: /dev/sda
`

// newMigration has smallTalconfig with more lines, and an encrypted talsecret whose key is in the environment.
func newMigration(t *testing.T, more string) migration {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	check(t, err)
	m := migration{t.TempDir(), key.Recipient().String()}
	t.Setenv("SOPS_AGE_KEY", key.String())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	bundle, err := talsecret()
	check(t, err)
	m.seal(t, "old/talsecret.sops.yaml", string(bundle))
	m.write(t, "old/talconfig.yaml", smallTalconfig+more)
	return m
}

func (m migration) read(t *testing.T, path string) string {
	t.Helper()
	content, err := fs.ReadFile(os.DirFS(m.dir), path)
	check(t, err)
	return string(content)
}

func (m migration) write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Join(m.dir, "old"), 0o700))
	check(t, os.WriteFile(filepath.Join(m.dir, path), []byte(content), 0o600))
}

func (m migration) seal(t *testing.T, path, plain string) {
	t.Helper()
	sealed, err := sops.Encrypt([]byte(plain), []string{m.recipient})
	check(t, err)
	m.write(t, path, string(sealed))
}

func (m migration) replace(t *testing.T, path, old, text string) {
	t.Helper()
	content := m.read(t, path)
	if !strings.Contains(content, old) {
		t.Fatalf("%s has no %q:\n%s", path, old, content)
	}
	m.write(t, path, strings.Replace(content, old, text, 1))
}

// try imports into clusters/new, and returns the notes.
func (m migration) try(options Options) (string, error) {
	options.Path, options.Folder = filepath.Join(m.dir, "old", "talconfig.yaml"), "new"
	draft, err := Import(options, m.dir)
	if err != nil {
		return "", err
	}
	_, err = draft.Write(m.dir)
	return strings.Join(draft.Notes, "\n"), err
}

// convert wants the import to work, with notes that hold the texts. It returns the notes and all that was written.
func (m migration) convert(t *testing.T, options Options, texts ...string) string {
	t.Helper()
	all, err := m.try(options)
	check(t, err)
	wantTexts(t, all, texts)
	check(t, fs.WalkDir(os.DirFS(m.dir), "clusters", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all += m.read(t, path)
		}
		return err
	}))
	return all
}

// refuse wants the import to fail with the texts, and returns its error.
func (m migration) refuse(t *testing.T, texts ...string) string {
	t.Helper()
	_, err := m.try(Options{})
	if err == nil {
		t.Fatal("the import worked")
	}
	wantTexts(t, err.Error(), texts)
	return err.Error()
}

func wantTexts(t *testing.T, got string, texts []string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("want %q in:\n%s", text, got)
		}
	}
}

func wantNone(t *testing.T, got string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(got, secret) {
			t.Errorf("the secret %q is in:\n%s", secret, got)
		}
	}
}

func (m migration) wantOnce(t *testing.T, path string, texts ...string) {
	t.Helper()
	content := m.read(t, path)
	wrong := slices.DeleteFunc(texts, func(s string) bool { return strings.Count(content, s) == 1 })
	if len(wrong) > 0 {
		t.Errorf("%s does not have %q once each:\n%s", path, wrong, content)
	}
}

// render renders clusters/new. Offline, it is what "validate" does without a key.
func (m migration) render(t *testing.T, options clusters.Options) *machineconfig.Rendered {
	t.Helper()
	c, err := clusters.Load(os.DirFS(m.dir), "new", options)
	check(t, err)
	rendered, err := machineconfig.Render(c)
	check(t, err)
	return rendered
}

// configFields are a Talos config's values by path, such as "machine.certSANs[0]" or "LinkConfig/eth0.mtu".
type configFields map[string]string

// renderFields renders clusters/new, and returns each node's fields.
func (m migration) renderFields(t *testing.T) map[string]configFields {
	t.Helper()
	nodes := map[string]configFields{}
	for _, node := range m.render(t, clusters.Options{}).Nodes {
		nodes[node.Node] = flattenConfig(t, node.Files[0].Content)
	}
	return nodes
}

func flattenConfig(t *testing.T, data []byte) configFields {
	t.Helper()
	all := configFields{}
	var add func(path string, value any)
	add = func(path string, value any) {
		switch v := value.(type) {
		case map[string]any:
			for key, item := range v {
				add(path+"."+key, item)
			}
		case []any:
			for i, item := range v {
				add(fmt.Sprintf("%s[%d]", path, i), item)
			}
		default:
			all[strings.TrimPrefix(path, ".")] = fmt.Sprint(v)
		}
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document map[string]any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		kind, _ := document["kind"].(string)
		if name, ok := document["name"].(string); ok {
			kind += "/" + name
		}
		add(kind, document)
	}
}

// want checks lines of "path = value". A line with a path alone wants nothing there or below.
func (f configFields) want(t *testing.T, lines string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		path, value, present := strings.Cut(strings.TrimSpace(line), " = ")
		if got, ok := f[path]; present && (!ok || got != strings.ReplaceAll(value, `\n`, "\n")) {
			t.Errorf("%s is %q, want %q", path, got, value)
		}
		for have := range f {
			if !present && strings.HasPrefix(have, path) {
				t.Errorf("%s is set, want nothing under %s", have, path)
			}
		}
	}
}
