package confdiff

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Config is a Talos config, read once for all that is asked of it. It never changes, and is safe for concurrent use.
type Config struct {
	documents talosdoc.Config
	// text is nil for a config that was made from another.
	text []byte
	// normal maps each document's ID to its normalised content. It shares its parts with other configs.
	normal *tree
	// parts are held so that other configs can find them.
	parts  []*part
	digest string
}

// largeConfig is the size past which configs are read one at a time. Reading takes many times a config's size, and the
// next node's config then finds most of its parts ready.
const largeConfig = 128 << 10

var readingLarge sync.Mutex

// Parse reads a multi-document config. It refuses only what a node would refuse for its shape, and quotes no value.
func Parse(text []byte) (*Config, error) {
	if len(text) > largeConfig {
		readingLarge.Lock()
		defer readingLarge.Unlock()
	}
	documents, parts, err := readApart(text)
	if err != nil || checkShape(documents) != nil {
		// Only the whole text has the right lines for an error, and the anchors that a later document may use.
		if documents, err = talosdoc.Parse(text); err == nil {
			err = checkShape(documents)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading a Talos config: %w", err)
	}
	c := configOf(documents)
	c.text, c.parts = text, append(c.parts, parts...)
	return c, nil
}

func checkShape(documents talosdoc.Config) error {
	seen := map[string]bool{}
	for _, d := range documents {
		if !yamlnode.IsMap(d.Node) || seen[d.ID()] {
			return fmt.Errorf("line %d: not a mapping, or a repeated document", d.Node.Line)
		}
		seen[d.ID()] = true
	}
	return nil
}

func configOf(documents talosdoc.Config) *Config {
	c := &Config{documents: documents, normal: &tree{shape: mapping, fields: map[string]*tree{}}}
	for _, d := range documents {
		if d.Kind == talosdoc.Main {
			c.normal.fields[d.ID()] = c.shareSettings(d)
		} else {
			c.normal.fields[d.ID()] = c.share(d).tree
		}
	}
	if order := authorizerOrder(documents); order != nil {
		c.normal.fields[talosdoc.AuthorizerKind] = order
	}
	c.digest = digestOf(c.normal)
	return c
}

// legacy returns the config with every setting at its old path. It is the config itself if none has moved.
func (c *Config) legacy() *Config {
	if legacy := c.documents.Legacy(); !slices.Equal(legacy, c.documents) {
		return configOf(legacy)
	}
	return c
}

func digestOf(normal *tree) string {
	sum := sha256.Sum256(normal.appendCanonical(nil))
	return hex.EncodeToString(sum[:])
}

// authorizerOrder stands for the one order of documents that has a meaning.
func authorizerOrder(documents talosdoc.Config) *tree {
	var names []any
	for _, d := range documents {
		if d.Kind == talosdoc.AuthorizerKind {
			names = append(names, d.Name)
		}
	}
	if len(names) < 2 {
		return nil
	}
	return fromGo(map[string]any{"order": fmt.Sprint(names)})
}

// Documents returns the documents as they are written. The caller must not change them.
func (c *Config) Documents() talosdoc.Config { return c.documents }

// Bytes returns the text to send to a node. For a config that was parsed, it is the very same.
func (c *Config) Bytes() ([]byte, error) {
	if c.text != nil {
		return c.text, nil
	}
	return c.documents.Encode()
}

// WasReadFrom reports whether the config was parsed from this very text.
func (c *Config) WasReadFrom(text []byte) bool { return c.text != nil && bytes.Equal(c.text, text) }

// Digest ignores comments, layout, and the order of keys and of all documents but the authorizers.
// Two configs have the same digest exactly
// when [Config.Diff] finds no change. It covers secrets: key it before it is shown or stored.
func (c *Config) Digest() string { return c.digest }

// FormerDigest is the [Config.Digest] of the first release, which knew nothing of Talos 1.14 and took its documents and
// fields as they were written. Clusters' records may hold it.
func (c *Config) FormerDigest() string {
	normal := c.normal.shallowCopy()
	delete(normal.fields, talosdoc.AuthorizerKind)
	for _, d := range c.documents {
		if d.Kind != talosdoc.Main {
			normal.fields[d.ID()], _ = normaliseOn(firstReleaseKnew, d)
		}
	}
	return digestOf(normal)
}

const firstReleaseKnew = 13

// Canonical returns the [Config.Digest] of a text.
func Canonical(text []byte) (string, error) {
	c, err := Parse(text)
	if err != nil {
		return "", err
	}
	return c.digest, nil
}

// With returns a copy in which each path has the given text, or nothing for "". A setting that has moved is written
// where this config has it.
func (c *Config) With(values map[talosdoc.Path]string) (*Config, error) {
	documents := c.documents
	for _, path := range slices.Sorted(maps.Keys(values)) {
		home := documents.Home(path)
		if kind, _ := home.Split(); !documents.Has(kind) {
			return nil, fmt.Errorf("the config has no document to hold %s", path)
		}
		var value *yaml.Node
		if values[path] != "" {
			value = yamlnode.String(values[path])
		}
		documents = documents.With(home, value)
	}
	return configOf(documents), nil
}

// at returns the normalised value at a path, in a document without a name.
func (c *Config) at(path talosdoc.Path) *tree {
	kind, keys := path.Split()
	return c.normal.field(kind).field(keys...)
}

func kindOf(id string) string {
	kind, _, _ := strings.Cut(id, "/")
	return kind
}
