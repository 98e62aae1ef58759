package clusters

import (
	"fmt"
	"strings"
)

// Position is a line of a file, relative to the fleet root. Line is 0 for the file as a whole.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Problem is one mistake in the user's files. It never quotes a secret.
type Problem struct {
	Position
	Message string
	Hint    string
	// MisplacedSecret is true when the mistake is a secret in a place that may hold none.
	MisplacedSecret bool
}

func (p Problem) Error() string {
	text := fmt.Sprintf("%s: %s", p.Position, p.Message)
	if p.Hint != "" {
		text += "\n  hint: " + p.Hint
	}
	return text
}

// Problems is every mistake found in one pass.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}
