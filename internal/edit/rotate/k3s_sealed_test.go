package rotate_test

import (
	"regexp"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// Under mac_only_encrypted, the checksum does not cover a plain value, so it takes no key to add one.
func TestK3sAuthoritiesInTheClearAreRefusedInAnEncryptedFile(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("SOPS_AGE_KEY", identity.String())
	seal := func(text, keys string) string {
		sealed, err := sops.Rule{
			Recipients: []string{identity.Recipient().String()},
			Selection:  sops.Selection{EncryptedRegex: "^(" + keys + ")$", MACOnlyEncrypted: true},
		}.Encrypt([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return string(sealed)
	}
	text, _ := rotateK3s(t, "token: a\n", "kubernetes-ca")
	added := strings.TrimPrefix(text, "token: a\n") + seal("token: a\n", "token")
	for _, secrets := range []string{added, seal(text, "token|key"), seal(text, "token|serviceAccountKey")} {
		if _, err := loadK3s(secrets); err == nil || !strings.Contains(err.Error(), "is not encrypted") {
			t.Errorf("got %v", err)
		}
	}
	if _, err := loadK3s(seal(text, "token|key|serviceAccountKey")); err != nil {
		t.Errorf("with only the certificates in the clear: %v", err)
	}
}

// Offline nothing is parsed as PEM, so the loader's check is all that keeps an empty bundle from a comparison.
func TestABlankK3sCertificateIsRefusedOffline(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	text, _ := rotateK3s(t, "token: a\n", "kubernetes-ca")
	sealed, err := sops.Encrypt([]byte(text), []string{identity.Recipient().String()})
	if err != nil {
		t.Fatal(err)
	}
	blank := regexp.MustCompile(`crt: .*`).ReplaceAllString(string(sealed), `crt: " "`)
	_, err = loadK3sWith(blank, clusters.Options{Offline: true})
	if err == nil || !strings.Contains(err.Error(), "authorities.server is not") {
		t.Errorf("got %v", err)
	}
}
