package sops

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
)

func TestIdentityFindsTheKeysThatSOPSDoes(t *testing.T) {
	key, _ := age.GenerateX25519Identity()
	other, _ := age.GenerateX25519Identity()
	var encrypted bytes.Buffer
	writer, _ := age.Encrypt(&encrypted, key.Recipient())
	dir := t.TempDir()
	file := filepath.Join(dir, key.Recipient().String())
	if err := errors.Join(writer.Close(), os.WriteFile(file, []byte("# mine\n"+key.String()), 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		variable, value string
		want            error
	}{
		{"SOPS_AGE_KEY", other.String() + " " + key.String(), nil},
		{"SOPS_AGE_KEY_FILE", file, nil},
		{"SOPS_AGE_KEY_CMD", "sh -c 'cat " + dir + "/$SOPS_AGE_RECIPIENT'", nil},
		{"SOPS_AGE_KEY", other.String(), ErrNoKey},
		{"SOPS_AGE_KEY", "", ErrNoKey},
	} {
		t.Run(c.variable, func(t *testing.T) {
			t.Setenv("HOME", dir)
			t.Setenv("XDG_CONFIG_HOME", dir)
			t.Setenv(c.variable, c.value)
			identity := Identity([]string{other.Recipient().String(), key.Recipient().String()})
			if _, err := age.Decrypt(bytes.NewReader(encrypted.Bytes()), identity); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestTheHintTellsAMissingKeyFromAWrongOne(t *testing.T) {
	for _, c := range []struct{ variable, value, want string }{
		{"SOPS_AGE_KEY", "", "no age key was found"},
		{"SOPS_AGE_KEY", "MARKER", "none of your age keys is the right one"},
		{"SOPS_AGE_KEY_FILE", "MARKER", "SOPS_AGE_KEY_FILE names no file"},
		{"SOPS_AGE_KEY_CMD", "MARKER", "SOPS_AGE_KEY_CMD prints the right key"},
	} {
		for _, variable := range []string{"SOPS_AGE_KEY", "SOPS_AGE_KEY_FILE", "SOPS_AGE_KEY_CMD"} {
			t.Setenv(variable, "")
		}
		t.Setenv("XDG_CONFIG_HOME", t.TempDir())
		t.Setenv(c.variable, c.value)
		if hint := KeyHint(); !strings.Contains(hint, c.want) || strings.Contains(hint, "MARKER") {
			t.Errorf("%s=%s: %s", c.variable, c.value, hint)
		}
	}
}
