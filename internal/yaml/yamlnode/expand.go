package yamlnode

import (
	"cmp"

	"go.yaml.in/yaml/v4"
)

// Expand is the second half of Read, for documents from Parse. It resolves their aliases and merge keys in place,
// and reports whether there were any. It copies nothing until it knows that all of them are within the limits.
func (r Reader) Expand(documents []*Node) (aliased bool, _ error) {
	spent := cmp.Or(r.Expansion, new(int))
	l := linker{Reader: r, open: map[*Node]bool{}, limit: MaxExpansion - *spent}
	// A text that is refused has cost its work too.
	defer func() { *spent += max(l.lent*ValueSize, l.expanded-l.written) }()
	for _, document := range documents {
		if r.Strict {
			if err := checkStrictly(document); err != nil {
				return false, err
			}
		}
		if err := l.link(document); err != nil {
			return false, err
		}
	}
	if !l.aliased {
		return false, nil
	}
	for _, document := range documents {
		if err := l.checkExpanded(document, 0, 0); err != nil {
			return false, err
		}
	}
	if !r.Shared {
		for i, document := range documents {
			documents[i] = Clone(document)
		}
	}
	return true, nil
}

// linker makes each alias a node that shares its anchor's children.
type linker struct {
	Reader
	aliased bool
	// open holds the anchored values that are still being linked.
	open map[*Node]bool
	// written is the size of the text's own values, and expanded their size with each alias as a copy.
	written, expanded int
	// limit bounds what aliases add, and also the entries that merge keys offer, which lent counts.
	limit, lent int
}

func (l *linker) link(n *Node) *Error {
	l.written += ownSize(n)
	if n.Kind == yaml.AliasNode {
		if l.open[n.Alias] {
			return &Error{Line: n.Line, Message: "an alias refers to the value that holds it"}
		}
		line, column := n.Line, n.Column
		*n, l.aliased = *n.Alias, true
		if !l.KeepAnchors {
			n.Line, n.Column = line, column
		}
		return nil
	}
	if n.Anchor != "" {
		l.open[n] = true
		defer delete(l.open, n)
	}
	if !l.KeepAnchors {
		n.Anchor = ""
	}
	for _, child := range n.Content {
		if err := l.link(child); err != nil {
			return err
		}
	}
	for key := range Fields(n) {
		if isMergeKey(key) && !l.KeepMergeKeys {
			return l.merge(n)
		}
	}
	return nil
}

func isMergeKey(key *Node) bool { return key.Value == "<<" && key.ShortTag() == "!!merge" }

// merge replaces each "<<" of a mapping with the entries that the mapping does not have yet, which go last.
func (l *linker) merge(n *Node) *Error {
	l.aliased = true
	var entries, sources []*Node
	has := map[string]bool{}
	for key, value := range Fields(n) {
		switch {
		case !isMergeKey(key):
			has[key.Value] = true
			entries = append(entries, key, value)
		case IsList(value):
			sources = append(sources, value.Content...)
		default:
			sources = append(sources, value)
		}
	}
	for _, source := range sources {
		if !IsMap(source) {
			return &Error{Line: source.Line, Message: "<< takes a map, or a list of maps"}
		}
		// An empty source costs a step too.
		if l.lent += max(1, len(source.Content)/2); l.lent*ValueSize > l.limit {
			return tooLarge(source.Line)
		}
		for key, value := range Fields(source) {
			if !has[key.Value] {
				has[key.Value] = true
				entries = append(entries, key, value)
			}
		}
	}
	n.Content = entries
	return nil
}
