package sops

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"

	"filippo.io/age"
	sopsage "github.com/getsops/sops/v3/age"
)

// Identity opens any age file with the keys that open SOPS files. It looks for them when it is first used, and
// fails with ErrNoKey. A command that gives keys is asked for each of the likely recipients in turn.
func Identity(likely []string) age.Identity {
	if len(likely) == 0 {
		likely = []string{""}
	}
	return &userIdentity{unasked: likely}
}

// KeyHint is the way forward from ErrNoKey. It quotes no variable, since any of them may hold a key by mistake.
func KeyHint() string {
	const places = "in SOPS_AGE_KEY, in the file that SOPS_AGE_KEY_FILE names, or in ~/.config/sops/age/keys.txt"
	if name := os.Getenv("SOPS_AGE_KEY_FILE"); name != "" {
		if _, err := os.Stat(name); err != nil {
			return "SOPS_AGE_KEY_FILE names no file that can be read; a key itself goes in SOPS_AGE_KEY"
		}
	}
	// A command that gives keys may ask a person, and must not do so again for a hint.
	if os.Getenv("SOPS_AGE_KEY_CMD") != "" {
		return "see that SOPS_AGE_KEY_CMD prints the right key, or put the key " + places
	}
	folder, _ := os.UserConfigDir()
	_, err := os.Stat(filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), folder), sopsage.SopsAgeKeyUserConfigPath))
	if err == nil || os.Getenv("SOPS_AGE_KEY") != "" || os.Getenv("SOPS_AGE_KEY_FILE") != "" {
		return "none of your age keys is the right one: put that " + places
	}
	return "no age key was found: put it " + places
}

type userIdentity struct {
	unasked []string
	found   []age.Identity
}

func (u *userIdentity) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	for tried := 0; ; {
		for ; tried < len(u.found); tried++ {
			// The library's error is left out: it can quote a malformed key.
			if key, err := u.found[tried].Unwrap(stanzas); err == nil {
				return key, nil
			}
		}
		if len(u.unasked) == 0 {
			return nil, ErrNoKey
		}
		u.found, u.unasked = append(u.found, identitiesFor(u.unasked[0])...), u.unasked[1:]
	}
}

// identitiesFor has SOPS look for keys, which it does only to decrypt in memory, and takes them from its private
// field. A search of our own would differ from it somewhere, and a person would learn that when they need a backup.
func identitiesFor(recipient string) []age.Identity {
	key := &sopsage.MasterKey{Recipient: recipient}
	_, _ = key.Decrypt()
	field := reflect.ValueOf(key).Elem().FieldByName("parsedIdentities")
	found, _ := reflect.TypeAssert[[]age.Identity](reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem())
	return found
}
