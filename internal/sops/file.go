// Package sops reads and writes SOPS files in YAML, with age keys.
//
// Finding and using age keys is left to sops's own package. The file format is written out here,
// because every other package of sops links five cloud SDKs, which make each start some 30 ms slower,
// and because a file must never make us contact a key service. The tests check both directions against sops.
//
// The package reads age keys where sops keeps them, and reads and writes the files that it is given.
package sops

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"regexp"
	"slices"
	"strings"

	"filippo.io/age/armor"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	metadataKey = "sops"
	// maxRecipients bounds the work that one file can ask for.
	maxRecipients = 200
)

// metadata is the part of a file's sops section that we use.
type metadata struct {
	Age          []wrappedKey `yaml:"age,omitempty"`
	KeyGroups    []keyGroup   `yaml:"key_groups,omitempty"`
	LastModified string       `yaml:"lastmodified"`
	MAC          string       `yaml:"mac"`
	Selection    `yaml:",inline"`
	Version      string `yaml:"version"`
}

type keyGroup struct {
	Age []wrappedKey `yaml:"age"`
}

// wrappedKey is the file's data key, encrypted to one recipient.
type wrappedKey struct {
	Recipient string `yaml:"recipient"`
	Enc       string `yaml:"enc"`
}

func (m metadata) wrappedKeys() []wrappedKey {
	keys := slices.Clone(m.Age)
	for _, group := range m.KeyGroups {
		keys = append(keys, group.Age...)
	}
	return keys
}

// file is a YAML stream with its sops section taken out.
type file struct {
	documents []*yaml.Node
	// section is nil in a plain file.
	section *yaml.Node
	meta    metadata
}

func parse(data []byte) (*file, error) {
	// A ciphertext is bound to its path, so each alias gets a copy. For sops, "<<" is a part of that path.
	read, err := yamlnode.Reader{Strict: true, KeepMergeKeys: true}.Read(data)
	if err != nil {
		return nil, err
	}
	f := &file{documents: read.Documents}
	for _, document := range f.documents {
		root := document.Content[0]
		if !yamlnode.IsMap(root) {
			return nil, errors.New("SOPS needs a map at the top of each document")
		}
		if key := yamlnode.Key(root, metadataKey); key != nil {
			f.section = cmp.Or(f.section, yamlnode.Lookup(root, metadataKey))
			// A comment at the end of the content is written just above the section.
			document.FootComment = joinComments(key.HeadComment, document.FootComment)
			yamlnode.Put(root, metadataKey, nil)
		}
	}
	if f.section != nil && f.section.Decode(&f.meta) != nil {
		return nil, errors.New("its sops section is damaged")
	}
	return f, nil
}

func joinComments(comments ...string) string {
	return strings.Join(slices.DeleteFunc(comments, func(c string) bool { return c == "" }), "\n")
}

func (f *file) encode() ([]byte, error) {
	text, err := yamlnode.Write(f.documents...)
	if err != nil {
		return nil, errors.New("it cannot be written as YAML")
	}
	return text, nil
}

// newChecksum starts the digest of a file's values.
func (m metadata) newChecksum() hash.Hash {
	checksum := sha512.New()
	if m.MACOnlyEncrypted {
		seed := sha256.Sum256([]byte("sops"))
		checksum.Write(seed[:])
	}
	return checksum
}

// boundTo is the additional data that ties a ciphertext to its place.
func boundTo(keys []string) string {
	return strings.Join(keys, ":") + ":"
}

// Each SOPS file has an encrypted checksum, whatever else it leaves in the clear.
var macLine = regexp.MustCompile(`mac["']?\s*:\s*["']?ENC\[AES256_GCM,`)

// IsEncrypted reports whether data is a SOPS file.
func IsEncrypted(data []byte) bool {
	data = yamlnode.UTF8(data)
	return bytes.Contains(data, []byte(valuePrefix)) && bytes.Contains(data, []byte(metadataKey)) && macLine.Match(data)
}

// Recipients returns the age recipients that a SOPS file lists.
func Recipients(data []byte) []string {
	f, err := parse(data)
	if err != nil {
		return nil
	}
	return f.recipients()
}

func (f *file) recipients() []string {
	var recipients []string
	for _, key := range f.meta.wrappedKeys() {
		recipients = append(recipients, key.Recipient)
	}
	return recipients
}

// Ciphertexts returns a digest of each wrapped data key of a SOPS file, however it is spelt.
// A copy of the file, or of any of its values, cannot be decrypted without one of them.
func Ciphertexts(data []byte) []string {
	f, err := parse(data)
	if err != nil {
		return nil
	}
	var digests []string
	for _, key := range f.meta.wrappedKeys() {
		wrapped, _ := io.ReadAll(armor.NewReader(strings.NewReader(key.Enc)))
		digest := sha256.Sum256(wrapped)
		digests = append(digests, hex.EncodeToString(digest[:]))
	}
	return digests
}

func checksumText(checksum hash.Hash) string {
	return fmt.Sprintf("%X", checksum.Sum(nil))
}
