// Package scaffold writes the files of a new cluster into the fleet's folder and, through package sops, an age key
// for a user who has none. It touches no network.
package scaffold

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	talossecrets "github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/spec/schema"
)

var (
	//go:embed talos.yaml
	talosSpec []byte
	//go:embed k3s.yaml
	k3sSpec []byte
)

// Cluster writes clusters/name under dir, for "talos" or "k3s". It overwrites nothing.
// The notes tell the user what it made, even when there is an error.
func Cluster(dir, name, distribution string) (notes []string, err error) {
	template, newSecrets := talosSpec, talosSecrets
	if distribution == "k3s" {
		template, newSecrets = k3sSpec, k3sSecrets
	} else if distribution != "talos" {
		return nil, fmt.Errorf("the distribution is talos or k3s, not %q", distribution)
	}
	if validation.IsDNS1123Label(name) != nil {
		return nil, fmt.Errorf("%q cannot be the name of a cluster\n  hint: use lower-case letters, digits and dashes",
			name)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	specFile, secretsFile := path.Join("clusters", name, "cluster.yaml"), path.Join("clusters", name, "secrets.yaml")
	for _, file := range []string{specFile, secretsFile} {
		if _, err := root.Lstat(file); err == nil {
			return nil, fmt.Errorf("%s already exists, and init never overwrites", file)
		}
	}

	rule, notes, err := sops.EnsureRule(dir, secretsFile)
	if errors.Is(err, sops.ErrNoRule) {
		// Many repositories encrypt only the files that say so in their names.
		secretsFile = path.Join("clusters", name, "secrets.sops.yaml")
		template = bytes.Replace(template, []byte("secrets.yaml"), []byte(path.Base(secretsFile)), 1)
		rule, notes, err = sops.EnsureRule(dir, secretsFile)
	}
	if err != nil {
		return notes, err
	}
	sealed, err := seal(newSecrets, rule)
	if err != nil {
		return notes, err
	}
	if _, err := sops.Decrypt(sealed); err != nil {
		notes = append(notes,
			"warning: "+sops.ConfigName+" names none of your age keys, so you cannot read the new secrets")
	}
	editorSchema, err := schema.JSON()
	if err != nil {
		return notes, err
	}
	written, err := create(root, []file{
		{secretsFile, sealed, false},
		{specFile, slices.Concat([]byte(spec.SchemaLine+"\n"), template), false},
		{spec.SchemaFile, editorSchema, true},
	})
	return append(notes, written...), err
}

func seal(generate func() ([]byte, error), rule sops.Rule) ([]byte, error) {
	plain, err := generate()
	if err != nil {
		return nil, err
	}
	// Only the recipients: a rule that selects a manifest's data would leave these keys in the clear.
	return sops.Encrypt(plain, rule.Recipients)
}

func talosSecrets() ([]byte, error) {
	bundle, err := talossecrets.NewBundle(talossecrets.NewFixedClock(time.Now()), config.TalosVersion1_12)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(bundle)
}

func k3sSecrets() ([]byte, error) {
	return yaml.Marshal(spec.K3sSecrets{Token: rand.Text(), AgentToken: rand.Text()})
}

type file struct {
	name    string
	content []byte
	// shared is true for a file that an earlier cluster may have brought.
	shared bool
}

// create writes all the files or none.
func create(root *os.Root, files []file) (notes []string, err error) {
	if len(files) == 0 {
		return nil, nil
	}
	f := files[0]
	if err := root.MkdirAll(path.Dir(f.name), 0o755); err != nil {
		return nil, err
	}
	out, err := root.OpenFile(f.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if f.shared && errors.Is(err, fs.ErrExist) {
		return create(root, files[1:])
	} else if err != nil {
		return nil, err
	}
	_, err = out.Write(f.content)
	if err = errors.Join(err, out.Close()); err == nil {
		notes, err = create(root, files[1:])
	}
	if err != nil {
		return nil, errors.Join(err, root.Remove(f.name))
	}
	return append([]string{"wrote " + f.name}, notes...), nil
}
