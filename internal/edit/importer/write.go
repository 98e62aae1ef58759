package importer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/spec/schema"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

var folderName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// Vacant fails unless clusters/folder can be written under root.
func Vacant(root, folder string) error {
	if !folderName.MatchString(folder) {
		return fmt.Errorf(
			"%q cannot name a cluster's folder\n  hint: choose one of letters, digits and dashes with --name", folder)
	}
	dir := filepath.Join(root, "clusters", folder)
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf(
			"%s already exists, and an import overwrites nothing\n  hint: choose another folder with --name", dir)
	}
	return nil
}

// Write creates the cluster's folder under root, whole or not at all, and returns the paths of its files.
func (d *Draft) Write(root string) ([]string, error) {
	if err := Vacant(root, d.Folder); err != nil {
		return nil, err
	}
	folder, err := d.compose()
	if err != nil {
		return nil, err
	}
	d.placeMarks(folder)
	if err := d.checkLeaks(folder); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o755); err != nil {
		return nil, err
	}
	stage, err := os.MkdirTemp(root, ".import-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(stage)

	var written []string
	for _, name := range slices.Sorted(maps.Keys(folder.files)) {
		written = append(written, path.Join(d.Dir(), name))
		if err := d.store(root, stage, path.Join(d.Dir(), name), folder.files[name]); err != nil {
			return nil, err
		}
	}
	if err := d.verify(os.DirFS(stage)); err != nil {
		return nil, d.relocate(err, folder)
	}
	if err := os.MkdirAll(filepath.Join(root, "clusters"), 0o755); err != nil {
		return nil, err
	}
	if err := os.Rename(filepath.Join(stage, d.Dir()), filepath.Join(root, d.Dir())); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(filepath.Join(root, spec.SchemaFile)); err == nil {
		return written, nil
	}
	editorSchema, err := schema.JSON()
	if err != nil {
		return nil, err
	}
	return append(written, spec.SchemaFile), os.WriteFile(filepath.Join(root, spec.SchemaFile), editorSchema, 0o644)
}

// checkLeaks is the last guard: no secret may stand in a file that is not one of the secret ones.
func (d *Draft) checkLeaks(f *folder) error {
	known := map[string]string{}
	for name, value := range d.Vars.Secret {
		known[value] = "the encrypted variable " + name
	}
	for _, value := range d.Vars.Whole {
		known[value] = "a secret of a machine config"
	}
	for _, value := range d.ClusterSecrets() {
		known[value] = "one of the cluster's secrets"
	}
	for name, file := range f.files {
		for value, what := range known {
			if !file.Secret && bytes.Contains(file.Plain, []byte(value)) && d.Vars.recognisable(value) {
				return fmt.Errorf("%s: %s would stand unencrypted in %s, so nothing was written", d.Source, what, name)
			}
		}
	}
	return nil
}

// ClusterSecrets returns the values in the file that talos.secrets or k3s.secrets names.
func (d *Draft) ClusterSecrets() []string {
	file := d.Files[yamlnode.Text(d.Spec, "talos", "secrets")+yamlnode.Text(d.Spec, "k3s", "secrets")]
	if file == nil {
		return nil
	}
	documents, _ := yamlnode.Read(file.Plain)
	var values []string
	yamlnode.Walk(yamlnode.List(documents...), func(_ string, n *yamlnode.Node) {
		if len(n.Value) >= minSecretLength {
			values = append(values, n.Value)
		}
	})
	return values
}

func (d *Draft) store(root, stage, name string, file *File) error {
	data, mode := file.Plain, fs.FileMode(0o644)
	if file.Secret {
		var err error
		if data, err = d.seal(root, name, file); err != nil {
			return fmt.Errorf("encrypt %s: %w", name, err)
		}
		mode = 0o600
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Join(stage, name)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(stage, name), data, mode)
}

func (d *Draft) seal(root, name string, file *File) ([]byte, error) {
	if file.Sealed != nil {
		return file.Sealed, nil
	}
	recipients := file.Recipients
	if len(recipients) == 0 {
		rule, notes, err := sops.EnsureRule(root, name)
		if err != nil {
			return nil, err
		}
		for _, note := range notes {
			d.Note("%s", note)
		}
		// Only the rule's keys count: one that encrypts some fields alone would leave secrets readable.
		recipients = rule.Recipients
	}
	return sops.Encrypt(file.Plain, recipients)
}

// verify checks the files as they will be used: encrypted, and by commands that have no key.
func (d *Draft) verify(fleet fs.FS) error {
	render := machineconfig.Render
	if yamlnode.Get(d.Spec, "k3s") != nil {
		// K3s runs with many a value that does not work. To leave one out would change the hosts, so the user mends it.
		render = machineconfig.RenderUnfinished
	}
	_, want, err := d.try(render)
	if err != nil {
		return err
	}
	keyless, err := clusters.Load(fleet, d.Folder, clusters.Options{Offline: true})
	if err != nil {
		return err
	}
	d.noteRefusals(keyless)
	c, err := clusters.Load(fleet, d.Folder, clusters.Options{})
	if err != nil {
		d.Note("no key here opens the encrypted files, so the spec was checked with stand-ins for them")
		return nil // The keyless load above has found every other kind of problem
	}
	got, err := render(c)
	if err != nil {
		return err
	}
	for _, warning := range slices.Concat(c.Warnings, got.Warnings) {
		d.Note("%v", warning)
	}
	for i, node := range got.Nodes {
		if !slices.EqualFunc(node.Files, want.Nodes[i].Files, func(a, b machineconfig.File) bool {
			return bytes.Equal(a.Content, b.Content)
		}) {
			return d.Mismatch(d.Nodes[i], []string{"a value from an encrypted file"})
		}
	}
	return nil
}

// noteRefusals says what "validate" will say of the files that were written.
func (d *Draft) noteRefusals(keyless *clusters.Cluster) {
	_, written := machineconfig.Render(keyless)
	if _, _, plain := d.Try(); plain != nil {
		d.Note("the nodes have values that a spec may not have. Mend them before the first plan, "+
			"which then shows the change:\n%v", cmp.Or(written, plain))
	} else if written != nil {
		d.Note("\"validate\" and \"diff --base\" have no key, and fail on what stands in for an encrypted value:\n%v",
			written)
	}
}
