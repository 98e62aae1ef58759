package snapshots

import (
	"bufio"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// A snapshot is an age file of the datastore's bytes and nothing else, so that age alone opens it. Its origin is one
// more stanza in the header, which age skips and which the header's MAC covers. The stanza's body is JSON, encrypted
// under a key that derives from the file's. Its argument, if it has one, is the owner.
const (
	originStanza = "gitopsctl-origin"
	ageIntro     = "age-encryption.org/"
)

// ownerOf stands for one cluster from its founding on, through all restores. It can be read without a key.
func ownerOf(clusterUID string) string {
	if clusterUID == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(originStanza + "\n" + clusterUID))
	return hex.EncodeToString(sum[:8])
}

// originCipher encrypts one message, since each file has a key of its own. So its nonce can be zero.
func originCipher(fileKey []byte) (_ cipher.AEAD, nonce []byte, _ error) {
	key, err := hkdf.Key(sha256.New, fileKey, nil, originStanza, chacha20poly1305.KeySize)
	if err != nil {
		return nil, nil, err
	}
	aead, err := chacha20poly1305.New(key)
	return aead, make([]byte, chacha20poly1305.NonceSize), err
}

func seal(file io.Writer, keys []string, origin datastore.Origin, take func(io.Writer) error) error {
	if len(keys) == 0 {
		return take(file)
	}
	recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(keys, "\n")))
	if err != nil {
		return fmt.Errorf("age recipients: %w", err)
	}
	last := len(recipients) - 1
	recipients[last] = withOrigin{recipients[last], origin}
	encrypted, err := age.Encrypt(file, recipients...)
	if err != nil {
		return err
	}
	if err := take(encrypted); err != nil {
		return err
	}
	return encrypted.Close()
}

// withOrigin adds the stanza to a real recipient's, and so has the same labels, as age demands.
type withOrigin struct {
	age.Recipient
	origin datastore.Origin
}

func (w withOrigin) WrapWithLabels(fileKey []byte) (stanzas []*age.Stanza, labels []string, err error) {
	if labelled, ok := w.Recipient.(age.RecipientWithLabels); ok {
		stanzas, labels, err = labelled.WrapWithLabels(fileKey)
	} else {
		stanzas, err = w.Wrap(fileKey)
	}
	text, textErr := json.Marshal(w.origin)
	aead, nonce, cipherErr := originCipher(fileKey)
	if err := errors.Join(err, textErr, cipherErr); err != nil {
		return nil, nil, err
	}
	return append(stanzas, &age.Stanza{
		Type: originStanza, Args: strings.Fields(ownerOf(w.origin.ClusterUID)), Body: aead.Seal(nil, nonce, text, nil),
	}), labels, nil
}

// envelope is a snapshot's file while it is read.
type envelope struct {
	file io.Reader
	// fileErr tells a disk or a network that failed from bytes that are wrong.
	fileErr  error
	identity age.Identity
	stanza   *age.Stanza
	fileKey  []byte
}

func (e *envelope) Read(to []byte) (int, error) {
	n, err := e.file.Read(to)
	if err != nil && !errors.Is(err, io.EOF) {
		e.fileErr = err
	}
	return n, err
}

// Unwrap is how age shows its header.
func (e *envelope) Unwrap(stanzas []*age.Stanza) (_ []byte, err error) {
	if i := slices.IndexFunc(stanzas, func(s *age.Stanza) bool { return s.Type == originStanza }); i >= 0 {
		e.stanza = stanzas[i]
	}
	if e.identity == nil {
		return nil, sops.ErrNoKey
	}
	e.fileKey, err = e.identity.Unwrap(stanzas)
	return e.fileKey, err
}

// explain leaves age's own words out, since they may quote the file.
func (e *envelope) explain(err error) error {
	switch {
	case e.fileErr != nil:
		return e.fileErr
	case errors.Is(err, sops.ErrNoKey):
		return err
	}
	return fmt.Errorf("%w: it has been cut short or changed since it was encrypted", datastore.ErrDamaged)
}

// unseal reads the header. The origin is nil if the file has none.
func (e *envelope) unseal() (plain io.Reader, _ *datastore.Origin, _ error) {
	buffered := bufio.NewReader(e)
	if intro, _ := buffered.Peek(len(ageIntro)); string(intro) != ageIntro {
		return buffered, nil, e.fileErr
	}
	plain, err := age.Decrypt(buffered, e)
	if err != nil {
		return nil, nil, e.explain(err)
	}
	origin, err := e.origin()
	return payload{plain, e}, origin, err
}

func (e *envelope) origin() (*datastore.Origin, error) {
	if e.stanza == nil {
		return nil, nil
	}
	aead, nonce, err := originCipher(e.fileKey)
	if err != nil {
		return nil, err
	}
	var origin datastore.Origin
	text, err := aead.Open(nil, nonce, e.stanza.Body, nil)
	if err == nil {
		// A field of another type does not keep the version from being read.
		err = json.Unmarshal(text, &origin)
	}
	switch {
	case origin.Version > datastore.OriginVersion:
		return nil, fmt.Errorf("it is of version %d, and this gitopsctl reads up to version %d: use a newer release",
			origin.Version, datastore.OriginVersion)
	case err != nil:
		return nil, fmt.Errorf("%w: what it says of its cluster cannot be read", datastore.ErrDamaged)
	}
	return &origin, nil
}

func (e *envelope) owner() string {
	if e.stanza == nil || len(e.stanza.Args) == 0 {
		return ""
	}
	return e.stanza.Args[0]
}

type payload struct {
	plain    io.Reader
	envelope *envelope
}

func (d payload) Read(to []byte) (int, error) {
	n, err := d.plain.Read(to)
	if err != nil && err != io.EOF { //nolint:errorlint // Only the bare value means the end.
		err = d.envelope.explain(err)
	}
	return n, err
}
