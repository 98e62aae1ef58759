package confdiff

import (
	"errors"
	"math"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// sections are the mappings of the main document. Their entries are its settings.
var sections = []string{"machine", "cluster"}

// normalise returns a document as the node understands it, so that 110 equals "110" and 5m equals 5m0s. What
// machinery does not understand stays as it is written, and is masked; then understood is false.
//
// Clusters' records hold digests of the result, so it must stay the same from release to release.
func normalise(d talosdoc.Document) (t *tree, understood bool) { return normaliseOn(math.MaxInt, d) }

// normaliseOn understands no more than a minor of Talos v1 does.
func normaliseOn(minor int, d talosdoc.Document) (t *tree, understood bool) {
	written := fromYAML(d.Node)
	if d.Known() && talosdoc.Since(d.Kind) <= minor {
		t, understood = throughMachinery(minor, d, written)
	} else {
		t = written
		markUnknown(t)
	}
	if d.Kind == talosdoc.Main {
		settleEmpties(t, written)
		return t, understood
	}
	// The document's ID says these already.
	delete(t.fields, "kind")
	delete(t.fields, "name")
	if d.APIVersion == v1alpha1.Version {
		delete(t.fields, "apiVersion")
	}
	t.whole = t.isEmpty()
	return t, understood
}

func throughMachinery(minor int, d talosdoc.Document, written *tree) (t *tree, understood bool) {
	d.Node = yamlnode.Clone(d.Node)
	typed, mistakes := d.DecodeOn(minor)
	if len(mistakes) > 0 {
		misfits := map[*yaml.Node]bool{}
		for _, mistake := range mistakes {
			misfits[mistake.Value] = true
		}
		hideNodes(d.Node, written, misfits)
		talosdoc.RemoveAll(mistakes)
		if typed, _ = d.DecodeOn(minor); typed == nil {
			return written, false
		}
	}
	encoded, err := encode(typed)
	switch {
	case err != nil:
		return written, false
	case len(mistakes) > 0:
		return restoreHidden(fromYAML(encoded), written), false
	}
	return fromYAML(encoded), true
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

// hideNodes marks the parts of t that were made from the targets, which are nodes under root.
func hideNodes(root *yaml.Node, t *tree, targets map[*yaml.Node]bool) {
	if t == nil {
		return
	}
	t.secret = t.secret || targets[root]
	for key, value := range yamlnode.Fields(root) {
		hideNodes(value, t.field(key.Value), targets)
	}
	if root.Kind == yaml.SequenceNode && len(root.Content) == len(t.items) {
		for i, item := range root.Content {
			hideNodes(item, t.items[i], targets)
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

// settleEmpties makes an empty value count where Talos counts it: in the settings that need a
// reboot, "env: {}" differs from no env at all. In the others it means nothing.
func settleEmpties(main, written *tree) {
	for _, section := range sections {
		settings := main.field(section)
		if !settings.is(mapping) {
			continue
		}
		for _, key := range keysOf(settings, written.field(section)) {
			switch {
			case key == "features":
				// Machinery keeps an empty one, and each feature has an effect of its own.
			case talosdoc.RulesAt(talosdoc.Main, section, key).Effect == talosdoc.Reboot:
				restoreEmpties(settings, key, written.field(section, key))
			case settings.field(key).isEmpty():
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
