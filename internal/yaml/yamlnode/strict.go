package yamlnode

import (
	"cmp"
	"fmt"
	"strings"
)

// checkStrictly finds the first thing that Reader.Strict refuses, in nodes as they are written.
func checkStrictly(n *Node) *Error {
	if IsScalar(n) && !strings.HasPrefix(n.ShortTag(), "!!") {
		const hint = "put a value that starts with ! in quotes"
		return &Error{Line: n.Line, Message: "YAML tags are not supported", Hint: hint}
	}
	for _, child := range n.Content {
		if err := checkStrictly(child); err != nil {
			return err
		}
	}
	if IsMap(n) {
		return checkKeys(n)
	}
	return nil
}

func checkKeys(mapping *Node) *Error {
	lines := make(map[string]int, len(mapping.Content)/2)
	for written := range Fields(mapping) {
		key := cmp.Or(written.Alias, written)
		switch first, twice := lines[key.Value]; {
		case !IsScalar(key):
			const hint = "put a value that starts with { in quotes"
			return &Error{Line: written.Line, Message: "a key must be a single value", Hint: hint}
		case isMergeKey(key):
		case twice:
			hint := fmt.Sprintf("it is also on line %d", first)
			return &Error{Line: written.Line, Message: fmt.Sprintf("duplicate key %.80q", key.Value), Hint: hint}
		default:
			lines[key.Value] = written.Line
		}
	}
	return nil
}
