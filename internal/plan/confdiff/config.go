package confdiff

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// config is a Talos config in the form in which it is compared: a mapping from each
// document's ID to its content. The main document's ID is empty.
type config struct{ *tree }

func (c config) main() *tree { return c.field("") }

func kindOf(id string) string {
	kind, _, _ := strings.Cut(id, "/")
	return kind
}

// parse refuses an input that a node would refuse for its shape.
func parse(data []byte) ([]talosdoc.Document, error) {
	documents, err := talosdoc.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("reading a Talos config: %w", err)
	}
	seen := map[string]bool{}
	for _, d := range documents {
		if d.Node.Kind != yaml.MappingNode || seen[d.ID()] {
			return nil, fmt.Errorf("reading a Talos config: line %d: not a mapping, or a repeated document", d.Node.Line)
		}
		seen[d.ID()] = true
	}
	return documents, nil
}

func load(data []byte) (config, error) {
	documents, err := parse(data)
	return configOf(documents), err
}

// loadBoth leaves out the settings that both configs write alike. They are most of a config,
// and normalising is most of the cost.
func loadBoth(before, after []byte) (old, wanted config, err error) {
	a, err := parse(before)
	if err != nil {
		return old, wanted, err
	}
	b, err := parse(after)
	if err != nil {
		return old, wanted, err
	}
	for _, section := range []string{"machine", "cluster"} {
		left, right := talosdoc.Get(mainOf(a), section), talosdoc.Get(mainOf(b), section)
		var alike []string
		for key, value := range talosdoc.Fields(left) {
			if !slices.Contains(readTogether, key.Value) && sameNode(value, talosdoc.Get(right, key.Value)) {
				alike = append(alike, key.Value)
			}
		}
		for _, key := range alike {
			talosdoc.Set(left, key, nil)
			talosdoc.Set(right, key, nil)
		}
	}
	return configOf(a), configOf(b), nil
}

// readTogether are the settings that a blocker reads together with other documents.
var readTogether = []string{"network", "systemDiskEncryption"}

func sameNode(a, b *yaml.Node) bool {
	return b != nil && a.Kind == b.Kind && a.Tag == b.Tag && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, sameNode)
}

func configOf(documents []talosdoc.Document) config {
	c := config{&tree{shape: mapping, fields: map[string]*tree{}}}
	for _, d := range documents {
		t := normalise(d)
		if d.Kind != "" {
			// The ID says these already.
			delete(t.fields, "kind")
			delete(t.fields, "name")
			if d.APIVersion == "v1alpha1" {
				delete(t.fields, "apiVersion")
			}
			t.whole = t.isEmpty()
		}
		markByName(t, "")
		markBySchema(d.Kind, t)
		c.fields[d.ID()] = t
	}
	return c
}

// normalise returns a document as the node understands it, so that 110 equals "110" and
// 5m equals 5m0s. What machinery does not know stays as it is written, and is masked.
func normalise(d talosdoc.Document) *tree {
	written := fromYAML(d.Node)
	if !d.Known() {
		markUnknown(written)
		return written
	}
	typed, mistakes := d.Decode()
	for _, mistake := range mistakes {
		hideNode(d.Node, written, mistake.Value)
	}
	if len(mistakes) > 0 {
		for _, mistake := range mistakes {
			mistake.Remove()
		}
		typed, mistakes = d.Decode()
	}
	t := written
	if len(mistakes) == 0 {
		if encoded, err := encode(typed); err == nil {
			t = restoreHidden(fromYAML(encoded), written)
		}
	}
	if d.Kind == "" {
		settleEmpties(t, written)
	}
	return t
}

func encode(value any) (node *yaml.Node, err error) {
	// Some of machinery's marshalers panic on a value that was left empty.
	defer func() {
		if recover() != nil {
			err = errors.New("not encodable")
		}
	}()
	node = &yaml.Node{}
	return node, node.Encode(value)
}

// hideNode marks the part of t that was made from target, a node under root.
func hideNode(root *yaml.Node, t *tree, target *yaml.Node) {
	if t == nil {
		return
	}
	t.secret = t.secret || root == target
	for key, value := range talosdoc.Fields(root) {
		hideNode(value, t.field(key.Value), target)
	}
	if root.Kind == yaml.SequenceNode && len(root.Content) == len(t.items) {
		for i, item := range root.Content {
			hideNode(item, t.items[i], target)
		}
	}
}

// restoreHidden puts the marked parts of written, which machinery did not see, back into t.
func restoreHidden(t, written *tree) *tree {
	marked := false
	written.walk(func(part *tree) { marked = marked || part.secret })
	switch {
	case !marked:
		return t
	case written.secret || !t.is(mapping):
		return written
	}
	for key, value := range written.fields {
		if restored := restoreHidden(t.fields[key], value); restored != nil {
			t.fields[key] = restored
		}
	}
	return t
}

// settleEmpties makes an empty value count where Talos counts it: in the fields that need a
// reboot, "env: {}" differs from no env at all. In the other fields it means nothing.
func settleEmpties(main, written *tree) {
	for _, section := range []string{"machine", "cluster"} {
		settings := main.field(section)
		if !settings.is(mapping) {
			continue
		}
		for _, key := range keysOf(settings, written.field(section)) {
			switch {
			case !appliesLive(section+"."+key) && key != "features":
				restoreEmpties(settings, key, written.field(section).field(key))
			case key != "features" && settings.field(key).isEmpty():
				delete(settings.fields, key)
			}
		}
	}
}

func restoreEmpties(parent *tree, key string, written *tree) {
	switch current := parent.field(key); {
	case current == nil && written.isEmpty():
		parent.fields[key] = written
	case current.is(mapping):
		for _, inner := range keysOf(written) {
			restoreEmpties(current, inner, written.field(inner))
		}
	}
}

// Canonical returns a digest of a Talos config that ignores comments, layout, and the order of
// keys and of documents. Two configs have the same digest exactly when [Talos] finds no change.
// The digest covers secrets: key it before it is shown or stored.
func Canonical(data []byte) (string, error) {
	c, err := load(data)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(c.canonical()))
	return hex.EncodeToString(sum[:]), nil
}

// Secrets returns the scalar values of a Talos config of which a diff would mask any part.
func Secrets(data []byte) ([]string, error) {
	c, err := load(data)
	if err != nil {
		return nil, err
	}
	var d differ
	var found []string
	var collect func(t *tree, secret bool)
	collect = func(t *tree, secret bool) {
		secret = secret || d.sensitive(t)
		if t.is(text) && t.value != "" && (secret || redact.URLs(t.value) != t.value) {
			found = append(found, t.value)
		}
		for _, child := range t.children() {
			collect(child, secret)
		}
	}
	c.main().each("cluster.inlineManifests.*.contents", func(contents *tree) {
		objects := objectsOf(contents.value, nil)
		contents.secret = objects == nil || d.holdsSecret(objects)
	})
	collect(c.tree, false)
	slices.Sort(found)
	return slices.Compact(found), nil
}

// under reports whether a path is one of the prefixes, or lies under one.
func under(path string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool {
		rest, ok := strings.CutPrefix(path, prefix)
		return ok && (rest == "" || strings.ContainsAny(rest[:1], ".[/"))
	})
}
