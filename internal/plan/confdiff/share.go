package confdiff

import (
	"bytes"
	"runtime"
	"sync"
	"weak"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// The configs of a cluster, old and new, differ in little. So each distinct document is parsed and normalised once,
// and each distinct setting of a main document is normalised once.

// part is a parsed text, or a normalised document or setting. Nothing may change it.
type part struct {
	parsed talosdoc.Config
	// tree is nil for a setting that amounts to nothing.
	tree       *tree
	understood bool
}

// liveParts maps a fingerprint to a weak pointer, so that a part, which may be a secret, goes with its last config.
var liveParts sync.Map

func recall(key yamlnode.Fingerprint) *part {
	if found, ok := liveParts.Load(key); ok {
		return found.(weak.Pointer[part]).Value()
	}
	return nil
}

func remember(key yamlnode.Fingerprint, p *part) *part {
	pointer := weak.Make(p)
	liveParts.Store(key, pointer)
	runtime.AddCleanup(p, func(key yamlnode.Fingerprint) { liveParts.CompareAndDelete(key, pointer) }, key)
	return p
}

// readApart parses each document of a text by itself, unless another config has the same.
func readApart(text []byte) (documents talosdoc.Config, parts []*part, err error) {
	// The documents stand in one file, so they share its limit on aliases.
	reader := yamlnode.Reader{Expansion: new(int)}
	for len(text) > 0 {
		end := len(text)
		if i := bytes.Index(text, []byte("\n---\n")); i >= 0 {
			end = i + 1
		}
		key := yamlnode.FingerprintOf(&yaml.Node{Kind: yaml.DocumentNode, Value: string(text[:end])})
		p := recall(key)
		if p == nil {
			parsed, err := talosdoc.ParseWith(reader, text[:end])
			if err != nil {
				return nil, nil, err
			}
			p = remember(key, &part{parsed: parsed})
		}
		documents, parts, text = append(documents, p.parsed...), append(parts, p), text[end:]
	}
	return documents, parts, nil
}

// share normalises a document, unless another config has the same.
func (c *Config) share(d talosdoc.Document) *part {
	key := yamlnode.FingerprintOf(d.Node)
	p := recall(key)
	if p == nil {
		t, understood := normalise(d)
		p = remember(key, &part{tree: t, understood: understood})
	}
	c.parts = append(c.parts, p)
	return p
}

// shareSettings normalises a main document, but for the settings that another config has too.
func (c *Config) shareSettings(main talosdoc.Document) *tree {
	type setting struct {
		section, name string
		key           yamlnode.Fingerprint
		part          *part
	}
	var settings []setting
	rest := talosdoc.Config{main}
	for _, section := range sections {
		written := yamlnode.Lookup(main.Node, section)
		if !yamlnode.IsMap(written) {
			continue
		}
		unseen, isSet := yamlnode.Map(), map[string]bool{}
		for name, value := range yamlnode.Fields(written) {
			if isSet[name.Value] {
				return c.share(main).tree
			}
			isSet[name.Value] = true
			key := yamlnode.FingerprintOf(yamlnode.String(section), name, value)
			s := setting{section: section, name: name.Value, key: key}
			if s.part = recall(s.key); s.part == nil {
				unseen.Content = append(unseen.Content, name, value)
			}
			settings = append(settings, s)
		}
		rest = rest.With(talosdoc.Path(section), unseen)
	}
	fresh := c.share(rest[0])
	if !fresh.understood {
		// A mistake in one setting can leave all of them as they are written.
		return c.share(main).tree
	}

	t := fresh.tree.shallowCopy()
	for _, section := range sections {
		if t.field(section).is(mapping) {
			t.fields[section] = t.fields[section].shallowCopy()
		}
	}
	for _, s := range settings {
		if s.part == nil {
			s.part = remember(s.key, &part{tree: t.field(s.section, s.name)})
		}
		c.parts = append(c.parts, s.part)
		if s.part.tree == nil {
			delete(t.fields[s.section].fields, s.name)
		} else {
			t.fields[s.section].fields[s.name] = s.part.tree
		}
	}
	return t
}
