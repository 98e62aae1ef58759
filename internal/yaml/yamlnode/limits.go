package yamlnode

import "fmt"

// The limits. Whoever opens a file holds it to its size, since that has to happen before it is read.
const (
	// MaxFileSize bounds a spec, patch, values or secrets file, and MaxManifestSize a manifest in the repository.
	MaxFileSize     = 4 << 20
	MaxManifestSize = 16 << 20
	// MaxDepth bounds nesting, with aliases expanded.
	MaxDepth = 200
	// MaxExpansion bounds what aliases add to one file. A value counts as its text and ValueSize.
	MaxExpansion = 64 << 20
	ValueSize    = 64
)

// checkDepth follows no alias. A document node is level 0.
func checkDepth(n *Node, level int) *Error {
	if level > MaxDepth+1 {
		return tooDeep(n.Line)
	}
	for _, child := range n.Content {
		if err := checkDepth(child, level+1); err != nil {
			return err
		}
	}
	return nil
}

// checkExpanded walks linked nodes as if each use were a copy, and stops as soon as the limit is passed.
func (l *linker) checkExpanded(n *Node, level, line int) *Error {
	// An alias comes after its anchor, so the last line on the way down is that of the outermost alias.
	line = max(line, n.Line)
	if level > MaxDepth+1 {
		return tooDeep(line)
	}
	if l.expanded += ownSize(n); l.expanded > l.written+l.limit {
		return tooLarge(line)
	}
	for _, child := range n.Content {
		if err := l.checkExpanded(child, level+1, line); err != nil {
			return err
		}
	}
	return nil
}

// ownSize is what a node counts without its children. A key is no value, so a mapping takes that part back.
func ownSize(n *Node) int {
	if IsMap(n) {
		return ValueSize - ValueSize*len(n.Content)/2
	}
	return ValueSize + len(n.Value)
}

func tooDeep(line int) *Error {
	return &Error{Line: line, Message: fmt.Sprintf("nesting is deeper than the limit of %d levels", MaxDepth)}
}

func tooLarge(line int) *Error {
	const message = "with its aliases expanded, the file grows past the limit of a million values or %d MiB"
	return &Error{Line: line, Message: fmt.Sprintf(message, MaxExpansion>>20)}
}
