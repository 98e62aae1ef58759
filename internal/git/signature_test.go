package git_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/gitopsctl/gitopsctl/internal/git"
)

// rewrite stores HEAD's commit object again, after an edit.
func (w *workTree) rewrite(edit func(string) string) string {
	object := edit(w.git("cat-file", "commit", "HEAD") + "\n")
	return w.git("hash-object", "-t", "commit", "-w", writeTemp(w.t, []byte(object)))
}

func tamper(object string) string { return strings.Replace(object, "A subject", "Another", 1) }

func TestSSHSignaturesOfGitItself(t *testing.T) {
	t.Parallel()
	w := newWorkTree(t)
	unsigned := w.commit()
	w.git("config", "gpg.format", "ssh")
	w.git("config", "commit.gpgsign", "true")
	sign := func(kind string) (commit, public string) {
		key := filepath.Join(t.TempDir(), "key")
		w.run("ssh-keygen", "-q", "-t", kind, "-N", "", "-f", key)
		w.git("config", "user.signingkey", key)
		content, err := os.ReadFile(key + ".pub")
		check(t, err)
		return w.commit(), strings.TrimSpace(string(content))
	}
	byStranger, _ := sign("ed25519")
	forFilesOnly, filesKey := sign("ed25519")
	byECDSA, ecdsaKey := sign("ecdsa")
	byEd25519, ed25519Key := sign("ed25519")

	signers, err := git.ReadSigners(writeTemp(t, []byte("\ufeff# The team\r\n\r\n"+
		`a@example.test,b@example.test namespaces="file,git" `+ed25519Key+"\r\n"+
		`c@example.test namespaces="file" `+filesKey+"\r\n"+ecdsaKey)))
	check(t, err)
	r := openAt(t, w.dir)
	check(t, r.Verify(byEd25519, signers))
	check(t, r.Verify(byECDSA, signers))
	wantError(t, r.Verify(unsigned, signers), "is not signed")
	wantError(t, r.Verify(byStranger, signers), "not among the signers")
	wantError(t, r.Verify(forFilesOnly, signers), "not among the signers")
	wantError(t, r.Verify(w.rewrite(tamper), signers), "did not verify")

	for content, want := range map[string]string{
		"# nobody\n":   "no public key",
		"\nnonsense\n": "file:2: not an SSH public key",
		`a@example.test valid-before="20200101" ` + ecdsaKey: "file:1: the option valid-before",
	} {
		_, err := git.ReadSigners(writeTemp(t, []byte(content)))
		wantError(t, err, want)
	}
}

func TestPGPSignatures(t *testing.T) {
	t.Parallel()
	w := newWorkTree(t)
	w.commit()
	var keyring bytes.Buffer
	sign := func(trusted bool) string {
		key, err := openpgp.NewEntity("test", "", "test@example.test",
			&packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
		check(t, err)
		if trusted {
			block, err := armor.Encode(&keyring, openpgp.PublicKeyType, nil)
			check(t, err)
			check(t, key.Serialize(block))
			check(t, block.Close())
			keyring.WriteString("\n")
		}
		return w.rewrite(func(object string) string {
			var signature strings.Builder
			check(t, openpgp.ArmoredDetachSign(&signature, key, strings.NewReader(object), nil))
			return strings.Replace(object, "\n\n",
				"\ngpgsig "+strings.ReplaceAll(signature.String(), "\n", "\n ")+"\n\n", 1)
		})
	}
	first, second, byStranger := sign(true), sign(true), sign(false)
	signers, err := git.ReadSigners(writeTemp(t, keyring.Bytes()))
	check(t, err)
	r := openAt(t, w.dir)
	check(t, r.Verify(first, signers))
	check(t, r.Verify(second, signers))
	wantError(t, r.Verify(byStranger, signers), "no trusted signature")
	w.git("reset", "--hard", first)
	wantError(t, r.Verify(w.rewrite(tamper), signers), "no trusted signature")
}
