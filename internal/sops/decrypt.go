package sops

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
	"time"

	sopsage "github.com/getsops/sops/v3/age"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// ErrNoKey means that none of the user's age keys opens a file.
var ErrNoKey = errors.New("no age key opens it")

// Decrypt returns a SOPS file as plain YAML, once its checksum holds. Its errors quote no value.
func Decrypt(data []byte) ([]byte, error) {
	f, _, err := open(data)
	if err != nil {
		return nil, err
	}
	return f.encode()
}

func open(data []byte) (*file, *dataKey, error) {
	f, err := parse(data)
	if err != nil {
		return nil, nil, err
	}
	if f.section == nil {
		return nil, nil, errors.New("it is not a SOPS file")
	}
	key, err := f.unwrap()
	if err != nil {
		return nil, nil, err
	}
	d := decrypter{key: key, checksum: f.meta.newChecksum(), onlyEncrypted: f.meta.MACOnlyEncrypted}
	for _, document := range f.documents {
		if err := d.node(document, nil); err != nil {
			return nil, nil, err
		}
	}
	modified, err := time.Parse(time.RFC3339, f.meta.LastModified)
	if err != nil {
		return nil, nil, errAltered
	}
	mac, err := key.open(f.meta.MAC, modified.Format(time.RFC3339))
	if err != nil || subtle.ConstantTimeCompare([]byte(mac.text), []byte(checksumText(d.checksum))) != 1 {
		return nil, nil, errAltered
	}
	return f, key, nil
}

func (f *file) unwrap() (*dataKey, error) {
	wrapped := f.meta.wrappedKeys()
	switch {
	case len(f.meta.KeyGroups) > 1:
		return nil, errors.New("it is split between key groups, which are not supported")
	case len(wrapped) == 0:
		return nil, errors.New("it has no age recipient, and only age keys are used")
	case len(wrapped) > maxRecipients:
		return nil, fmt.Errorf("it is past the limit of %d recipients", maxRecipients)
	}
	for _, w := range wrapped {
		// The library's error is left out: it can quote a malformed key.
		if key, err := (&sopsage.MasterKey{Recipient: w.Recipient, EncryptedKey: w.Enc}).Decrypt(); err == nil {
			return newDataKey(key)
		}
	}
	return nil, fmt.Errorf("%w: it is encrypted to %.100q", ErrNoKey, f.recipients())
}

type decrypter struct {
	key           *dataKey
	checksum      hash.Hash
	onlyEncrypted bool
}

func (d decrypter) node(n *yaml.Node, keys []string) error {
	d.comments(n, keys)
	switch n.Kind {
	case yaml.ScalarNode:
		return d.scalar(n, keys)
	case yaml.SequenceNode:
		return d.list(n, keys)
	case yaml.MappingNode:
		for key, child := range yamlnode.Fields(n) {
			d.comments(key, keys)
			if err := d.node(child, append(keys, key.Value)); err != nil {
				return err
			}
		}
		return nil
	default:
		return d.node(n.Content[0], keys)
	}
}

// list turns back into comments the items that SOPS made of them.
func (d decrypter) list(n *yaml.Node, keys []string) error {
	var items []*yaml.Node
	pending := ""
	for _, item := range n.Content {
		if TypeOf(item.Value) == typeComment {
			pending = joinComments(pending, d.comment("#"+item.Value, keys))
			continue
		}
		if err := d.node(item, keys); err != nil {
			return err
		}
		item.HeadComment, pending = joinComments(pending, item.HeadComment), ""
		items = append(items, item)
	}
	if len(items) > 0 {
		last := items[len(items)-1]
		last.FootComment = joinComments(last.FootComment, pending)
	}
	n.Content = items
	return nil
}

func (d decrypter) scalar(n *yaml.Node, keys []string) error {
	if TypeOf(n.Value) == "" {
		if !d.onlyEncrypted && n.ShortTag() != "!!null" {
			_, _ = io.WriteString(d.checksum, valueOf(n).text)
		}
		return nil
	}
	v, err := d.key.open(n.Value, boundTo(keys))
	if err != nil {
		return err
	}
	_, _ = io.WriteString(d.checksum, v.text)
	v.setTo(n)
	return nil
}

func (d decrypter) comments(n *yaml.Node, keys []string) {
	for _, comment := range []*string{&n.HeadComment, &n.LineComment, &n.FootComment} {
		lines := strings.Split(*comment, "\n")
		for i, line := range lines {
			lines[i] = d.comment(line, keys)
		}
		*comment = strings.Join(lines, "\n")
	}
}

// comment tries each enclosing path, since a parser may attach a comment to a neighbour of its owner.
// One that does not open stays as it is: comments are outside the checksum.
func (d decrypter) comment(line string, keys []string) string {
	if sealed := strings.TrimPrefix(line, "#"); TypeOf(sealed) == typeComment {
		for depth := len(keys); depth >= 0; depth-- {
			if v, err := d.key.open(sealed, boundTo(keys[:depth])); err == nil {
				return "#" + strings.ReplaceAll(v.text, "\n", "\n#")
			}
		}
	}
	return line
}
