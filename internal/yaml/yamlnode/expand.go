package yamlnode

import "go.yaml.in/yaml/v4"

// expand resolves aliases and merge keys in place, and reports whether there were any. It copies nothing below
// an alias, so a file that is past the limits is refused before it has taken any memory.
func expand(documents []*Node, keepMergeKeys bool) (aliased bool, _ error) {
	l := linker{keepMergeKeys: keepMergeKeys}
	for _, document := range documents {
		if err := l.link(document); err != nil {
			return false, err
		}
	}
	if !l.aliased {
		return false, nil
	}
	budget := l.written + MaxExpansion
	for _, document := range documents {
		if err := checkExpanded(document, 0, 0, &budget); err != nil {
			return false, err
		}
	}
	return true, nil
}

// linker makes each alias a node that shares its anchor's children.
type linker struct {
	keepMergeKeys bool
	aliased       bool
	// written is the size of the text's own values, and lent counts the entries that merge keys offered.
	written, lent int
}

func (l *linker) link(n *Node) *Error {
	l.written += ownSize(n)
	if n.Kind == yaml.AliasNode {
		// A value loses its anchor once it is linked.
		if n.Alias.Anchor != "" {
			return &Error{Line: n.Line, Message: "an alias refers to the value that holds it"}
		}
		line, column := n.Line, n.Column
		*n, l.aliased = *n.Alias, true
		n.Line, n.Column = line, column
		return nil
	}
	for _, child := range n.Content {
		if err := l.link(child); err != nil {
			return err
		}
	}
	n.Anchor = ""
	for key := range Fields(n) {
		if isMergeKey(key) && !l.keepMergeKeys {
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
		if l.lent += max(1, len(source.Content)/2); l.lent*ValueSize > MaxExpansion {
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
