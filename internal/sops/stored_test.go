package sops

import (
	"bytes"
	"os"
	"slices"
	"testing"
)

// The first release encrypted plain.yaml to a throwaway key, under the rules that it had written.
func TestStoredSecrets(t *testing.T) {
	t.Setenv("SOPS_AGE_KEY_FILE", "testdata/v1/age.key")
	recipients := []string{"age14gn5wq8aum5ytkqw9a06rtv4mxdlt4sjgat09meas839pqxm53vq6l0arm"}
	plain, err := os.ReadFile("testdata/v1/plain.yaml")
	check(t, err)
	stored, err := os.ReadFile("testdata/v1/secrets.sops.yaml")
	check(t, err)

	const more = "added: later\n"
	edited, err := Edit(stored, func(text []byte) ([]byte, error) { return append(text, more...), nil })
	check(t, err)
	rule, err := RuleFor(os.DirFS("testdata/v1"), "secrets.sops.yaml")
	check(t, err)
	anew, err := rule.Encrypt(plain)
	check(t, err)

	for name, test := range map[string]struct{ file, want []byte }{
		"stored":                {stored, plain},
		"edited":                {edited, append(slices.Clone(plain), more...)},
		"under the stored rule": {anew, plain},
	} {
		if got, err := Decrypt(test.file); err != nil || !bytes.Equal(got, test.want) {
			t.Errorf("%s: it decrypts to\n%s%v", name, got, err)
		}
		if got := Recipients(test.file); !slices.Equal(got, recipients) {
			t.Errorf("%s: it is encrypted to %q", name, got)
		}
	}
}
