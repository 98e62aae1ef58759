package sops

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const maxFileSize = yamlnode.MaxManifestSize

// Fleet encrypts and edits the files of a working tree, in place.
type Fleet struct {
	// Root is the fleet's folder.
	Root string
	// Tell receives a line for each thing that is done.
	Tell func(note string)
}

// locate takes a path from the fleet's root, or an absolute one. Name is the form that rules match.
func (f Fleet) locate(given string) (name, path string, err error) {
	root, err := filepath.Abs(f.Root)
	if err != nil {
		return "", "", err
	}
	if name = filepath.Clean(given); filepath.IsAbs(given) {
		name, _ = filepath.Rel(root, given)
	}
	if !filepath.IsLocal(name) {
		return "", "", fmt.Errorf("%s is outside the fleet's folder\n  hint: name the fleet's root with -C", given)
	}
	path = filepath.Join(root, name)
	switch info, err := os.Lstat(path); {
	case err != nil:
	case !info.Mode().IsRegular():
		// Replacing a symlink would leave the plain text behind it.
		return "", "", fmt.Errorf("%s is not a regular file", given)
	case info.Size() > maxFileSize:
		return "", "", fmt.Errorf("%s is larger than the limit of %d MiB", given, maxFileSize>>20)
	}
	return filepath.ToSlash(name), path, nil
}

// Encrypt encrypts a plain file by its rule. With rekey, it takes an encrypted one to the rule's present recipients.
func (f Fleet) Encrypt(given string, rekey bool) error {
	name, path, err := f.locate(given)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if IsEncrypted(data) && !rekey {
		f.Tell(name + " is already encrypted")
		return nil
	}
	if IsEncrypted(data) {
		if data, err = Decrypt(data); err != nil {
			return explained(name, err)
		}
	}
	return f.encryptTo(name, path, data)
}

func (f Fleet) encryptTo(name, path string, plain []byte) error {
	if err := CheckPlain(plain); err != nil {
		return explained(name, err)
	}
	rule, err := f.rule(name)
	if err != nil {
		return err
	}
	sealed, err := rule.Encrypt(plain)
	if err != nil {
		return explained(name, err)
	}
	if err := renameio.WriteFile(path, sealed, 0o644); err != nil {
		return err
	}
	f.Tell("encrypted " + name)
	return nil
}

func (f Fleet) rule(name string) (Rule, error) {
	rule, notes, err := EnsureRule(f.Root, name)
	for _, note := range notes {
		f.Tell(note)
	}
	return rule, err
}

// Edit passes a file's plain text through change, and saves it encrypted. The file may be new or plain.
func (f Fleet) Edit(given string, change func(plain []byte) ([]byte, error)) error {
	name, path, err := f.locate(given)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !IsEncrypted(data) {
		// Whatever would stop the save must show before the user has typed anything.
		if _, err := f.rule(name); err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if data, err = change(data); err != nil {
			return explained(name, err)
		}
		return f.encryptTo(name, path, data)
	}
	sealed, err := Edit(data, change)
	if err != nil {
		return explained(name, err)
	}
	if bytes.Equal(sealed, data) {
		f.Tell(name + " is unchanged")
		return nil
	}
	if err := renameio.WriteFile(path, sealed, 0o644); err != nil {
		return err
	}
	f.Tell("saved " + name)
	return nil
}

func explained(name string, err error) error {
	if errors.Is(err, ErrNoKey) {
		return fmt.Errorf("%s: %w\n  hint: %s", name, err, KeyHint)
	}
	return fmt.Errorf("%s: %w", name, err)
}
