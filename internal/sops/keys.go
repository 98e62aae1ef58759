package sops

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"
	sopsage "github.com/getsops/sops/v3/age"
)

// EnsureRule returns the rule for a path of the fleet at root. Without a .sops.yaml, it writes one for
// the user's age key, and first makes that key if there is none. The notes tell the user what it made.
func EnsureRule(root, name string) (rule Rule, notes []string, err error) {
	dir, err := filepath.Abs(root)
	if err != nil {
		return Rule{}, nil, err
	}
	// Like sops, look above too: a second .sops.yaml would quietly leave out the team's keys.
	for {
		if rule, err := RuleFor(os.DirFS(dir), name); !errors.Is(err, ErrNoConfig) {
			return rule, nil, err
		}
		if dir == filepath.Dir(dir) {
			break
		}
		dir, name = filepath.Dir(dir), filepath.Base(dir)+"/"+name
	}
	recipients, notes, err := OwnRecipients(root)
	if err != nil {
		return Rule{}, nil, err
	}
	if err := create(filepath.Join(root, ConfigName), Config(recipients), 0o755, 0o644); err != nil {
		return Rule{}, notes, err
	}
	return Rule{Recipients: recipients}, append(notes, "wrote "+ConfigName), nil
}

// OwnRecipients returns the public half of the user's age key, where sops looks for it.
// If there is none it makes one, which must lie outside the fleet at root.
func OwnRecipients(root string) (recipients, notes []string, err error) {
	if keys := os.Getenv(sopsage.SopsAgeKeyEnv); keys != "" {
		recipients, err = firstRecipient(keys, sopsage.SopsAgeKeyEnv)
		return recipients, nil, err
	}
	name, err := keyFile()
	if err != nil {
		return nil, nil, err
	}
	keys, err := os.ReadFile(name)
	if err == nil {
		recipients, err = firstRecipient(string(keys), name)
		return recipients, nil, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if inside(root, name) {
		return nil, nil, fmt.Errorf(
			"a new age key would be at %s, inside the fleet's folder\n  hint: set %s to a path outside it",
			name, sopsage.SopsAgeKeyFileEnv)
	}
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, nil, err
	}
	text := fmt.Appendf(nil, "# public key: %s\n%s\n", identity.Recipient(), identity)
	if err := create(name, text, 0o700, 0o600); err != nil {
		return nil, nil, err
	}
	return []string{identity.Recipient().String()},
		[]string{"made an age key in " + name + ": back it up, since nothing else opens the secrets"}, nil
}

func keyFile() (string, error) {
	if name := os.Getenv(sopsage.SopsAgeKeyFileEnv); name != "" {
		return name, nil
	}
	// Unlike Go, sops honours this variable on macOS too.
	dir := os.Getenv("XDG_CONFIG_HOME")
	if dir == "" {
		var err error
		if dir, err = os.UserConfigDir(); err != nil {
			return "", err
		}
	}
	return filepath.Join(dir, filepath.FromSlash(sopsage.SopsAgeKeyUserConfigPath)), nil
}

func firstRecipient(keys, source string) ([]string, error) {
	for word := range strings.FieldsSeq(keys) {
		if identity, err := age.ParseX25519Identity(word); err == nil {
			return []string{identity.Recipient().String()}, nil
		}
		if identity, err := age.ParseHybridIdentity(word); err == nil {
			return []string{identity.Recipient().String()}, nil
		}
	}
	return nil, fmt.Errorf("%s holds no plain age key\n  hint: write a %s that names your public key",
		source, ConfigName)
}

// Native returns the recipients that age encrypts to by itself. Any other could name a plugin to run.
func Native(recipients []string) []string {
	return slices.DeleteFunc(slices.Clone(recipients), func(recipient string) bool {
		if _, err := age.ParseX25519Recipient(recipient); err == nil {
			return false
		}
		_, err := age.ParseHybridRecipient(recipient)
		return err != nil
	})
}

func inside(root, name string) bool {
	root, rootErr := filepath.Abs(root)
	name, nameErr := filepath.Abs(name)
	relative, err := filepath.Rel(root, name)
	return errors.Join(rootErr, nameErr, err) == nil && filepath.IsLocal(relative)
}

// create writes a file that must not exist yet.
func create(name string, content []byte, dirMode, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(name), dirMode); err != nil {
		return err
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Close())
}
