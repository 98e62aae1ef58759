package sops

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const maxFileSize = yamlnode.MaxManifestSize

// Fleet encrypts and edits the files of a working tree, in place.
// A name is the path of a regular file from Root, in the form that rules match.
type Fleet struct {
	// Root is the fleet's folder.
	Root string
	// Write replaces a file, or makes it.
	Write func(name string, content []byte) error
	// Tell receives a line for each thing that is done.
	Tell func(note string)
}

func (f Fleet) read(name string) ([]byte, error) {
	path := filepath.Join(f.Root, name)
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFileSize>>20)
	}
	return os.ReadFile(path)
}

// Encrypt encrypts a plain file by its rule. With rekey, it takes an encrypted one to the rule's present recipients.
func (f Fleet) Encrypt(name string, rekey bool) error {
	data, err := f.read(name)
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
	return f.encryptTo(name, data)
}

func (f Fleet) encryptTo(name string, plain []byte) error {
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
	if err := f.Write(name, sealed); err != nil {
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
func (f Fleet) Edit(name string, change func(plain []byte) ([]byte, error)) error {
	data, err := f.read(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !IsEncrypted(data) {
		// Whatever would stop the save must show before the user has typed anything.
		if _, err := f.rule(name); err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(filepath.Join(f.Root, name)), 0o755); err != nil {
			return err
		}
		if data, err = change(data); err != nil {
			return explained(name, err)
		}
		return f.encryptTo(name, data)
	}
	sealed, err := Edit(data, change)
	if err != nil {
		return explained(name, err)
	}
	if bytes.Equal(sealed, data) {
		f.Tell(name + " is unchanged")
		return nil
	}
	if err := f.Write(name, sealed); err != nil {
		return err
	}
	f.Tell("saved " + name)
	return nil
}

// Rewrite passes the plain text of a file that exists through change, and keeps it as it was: encrypted or plain.
// check sees an encrypted file as it would be saved, and can refuse that.
func (f Fleet) Rewrite(name string, change func(plain []byte) ([]byte, error), check func(sealed []byte) error) error {
	data, err := f.read(name)
	if err != nil {
		return err
	}
	if !IsEncrypted(data) {
		data, err = change(data)
	} else if data, err = Edit(data, change); err == nil {
		err = check(data)
	}
	if err != nil {
		return explained(name, err)
	}
	return f.Write(name, data)
}

func explained(name string, err error) error {
	if errors.Is(err, ErrNoKey) {
		return fmt.Errorf("%s: %w\n  hint: %s", name, err, KeyHint())
	}
	if mistake, ok := errors.AsType[*yamlnode.Error](err); ok && mistake.Hint != "" {
		return fmt.Errorf("%s: %w\n  hint: %s", name, err, mistake.Hint)
	}
	return fmt.Errorf("%s: %w", name, err)
}
