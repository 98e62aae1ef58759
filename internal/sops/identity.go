package sops

import (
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
