package driver

import (
	"slices"
	"strings"
	"testing"
)

func TestNoPartOfALineIsPassedOn(t *testing.T) {
	var lines []string
	w := LineWriter{Line: func(line string) { lines = append(lines, line) }}
	text := "\x1b[31mone\x1b[0m\r\n\n" + strings.Repeat("x", 2*MaxLogLine) + "\ntwo\nhalf"
	for piece := range slices.Chunk([]byte(text), 7) {
		_, _ = w.Write(piece)
	}
	if !slices.Equal(lines, []string{"one", "", LongLine, "two"}) {
		t.Errorf("got %.40q", lines)
	}
	if got := LinesOf("cret\nwhole", true); !slices.Equal(got, []string{"whole"}) {
		t.Errorf("of an output that was cut, got %q", got)
	}
}
