package git

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/go-git/go-git/v5/plumbing"
	"golang.org/x/crypto/ssh"
)

const (
	pgpKeyStart       = "-----BEGIN PGP PUBLIC KEY BLOCK-----"
	sshSignatureStart = "-----BEGIN SSH SIGNATURE-----"
	sshMagic          = "SSHSIG"
	sshNamespace      = "git"
)

// Signers are the keys whose signatures are trusted.
type Signers struct {
	ssh []ssh.PublicKey
	pgp openpgp.EntityList
}

// ReadSigners reads files that each hold armored PGP public keys, or SSH public keys, one a
// line, as in a .pub file or git's allowed signers file.
func ReadSigners(files ...string) (*Signers, error) {
	signers := &Signers{}
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		text := strings.TrimPrefix(string(content), "\ufeff")
		if strings.Contains(text, pgpKeyStart) {
			err = signers.addPGP(file, text)
		} else {
			err = signers.addSSH(file, text)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(signers.ssh)+len(signers.pgp) == 0 {
		return nil, fmt.Errorf("no public key in %s", strings.Join(files, ", "))
	}
	return signers, nil
}

func (s *Signers) addPGP(file, text string) error {
	for _, block := range strings.Split(text, pgpKeyStart)[1:] {
		keys, err := openpgp.ReadArmoredKeyRing(strings.NewReader(pgpKeyStart + block))
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		s.pgp = append(s.pgp, keys...)
	}
	return nil
}

func (s *Signers) addSSH(file, text string) error {
	for i, line := range strings.Split(text, "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		// An allowed signers line is an authorized key after its principals.
		key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(strings.Join(fields[1:], " ")))
		if err != nil {
			key, _, options, _, err = ssh.ParseAuthorizedKey([]byte(line))
		}
		if err != nil {
			return fmt.Errorf("%s:%d: not an SSH public key", file, i+1)
		}
		forGit := true
		for _, option := range options {
			name, value, _ := strings.Cut(option, "=")
			if !strings.EqualFold(name, "namespaces") {
				// Ignoring an option would trust the key further than the file does.
				return fmt.Errorf("%s:%d: the option %s is not supported", file, i+1, name)
			}
			forGit = slices.Contains(strings.Split(strings.Trim(value, `"`), ","), sshNamespace)
		}
		if forGit {
			s.ssh = append(s.ssh, key)
		}
	}
	return nil
}

// Verify returns an error unless one of the signers has signed the commit.
func (r *Repository) Verify(commit string, signers *Signers) error {
	var signature string
	var payload []byte
	err := r.read(func() error {
		c, err := r.commit(commit)
		if err != nil {
			return err
		}
		var unsigned plumbing.MemoryObject
		if err := c.EncodeWithoutSignature(&unsigned); err != nil {
			return err
		}
		reader, err := unsigned.Reader()
		if err != nil {
			return err
		}
		signature = c.PGPSignature
		payload, err = io.ReadAll(reader)
		return err
	})
	switch {
	case err != nil:
		return err
	case signature == "":
		return fmt.Errorf("commit %s is not signed", commit)
	case strings.HasPrefix(signature, sshSignatureStart):
		err = signers.verifySSH(payload, signature)
	default:
		signed, armored := bytes.NewReader(payload), strings.NewReader(signature)
		_, err = openpgp.CheckArmoredDetachedSignature(signers.pgp, signed, armored, nil)
	}
	if err != nil {
		return fmt.Errorf("commit %s has no trusted signature: %w", commit, err)
	}
	return nil
}

// verifySSH follows OpenSSH's PROTOCOL.sshsig.
func (s *Signers) verifySSH(payload []byte, armored string) error {
	var envelope struct {
		Magic                     [len(sshMagic)]byte
		Version                   uint32
		Key                       []byte
		Namespace, Reserved, Hash string
		Signature                 []byte
	}
	var signature ssh.Signature
	block, _ := pem.Decode([]byte(armored))
	decoded := block != nil && ssh.Unmarshal(block.Bytes, &envelope) == nil &&
		ssh.Unmarshal(envelope.Signature, &signature) == nil
	if !decoded || string(envelope.Magic[:]) != sshMagic || envelope.Version != 1 {
		return errors.New("the SSH signature is malformed")
	}
	i := slices.IndexFunc(s.ssh, func(key ssh.PublicKey) bool { return bytes.Equal(key.Marshal(), envelope.Key) })
	if i < 0 {
		return errors.New("its SSH key is not among the signers")
	}
	digest := sha512.New()
	if envelope.Hash == "sha256" {
		digest = sha256.New()
	}
	digest.Write(payload)
	// The namespace is ours, not the envelope's: a signature made for another purpose must fail.
	signed := ssh.Marshal(struct {
		Namespace, Reserved, Hash string
		Digest                    []byte
	}{sshNamespace, envelope.Reserved, envelope.Hash, digest.Sum(nil)})
	return s.ssh[i].Verify(append([]byte(sshMagic), signed...), &signature)
}
