package driver

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// UnknownComponentError is a Diagnoser's answer to a name that a node has no log of.
type UnknownComponentError struct {
	Node, Name string
	Known      []string
}

func (e *UnknownComponentError) Error() string {
	return fmt.Sprintf("%s has no service %q; it has %s", e.Node, e.Name, strings.Join(e.Known, ", "))
}

// Last returns those of the lines that the options ask for.
func (o LogOptions) Last(lines []string) []string {
	if o.Tail < 0 {
		return lines
	}
	return lines[max(0, len(lines)-o.Tail):]
}

// MaxLogLine is the longest line that is read. A longer one is left out whole, since a cut could split a secret.
const MaxLogLine = 1 << 20

// LongLine stands for a line that is longer than MaxLogLine.
const LongLine = "(a line of more than 1 MiB is left out)"

var colours = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*m") })

// LineWriter gives each line that is written to it to Line, without its end and its colours.
type LineWriter struct {
	Line    func(string)
	pending []byte
}

func (w *LineWriter) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		if len(w.pending) <= MaxLogLine {
			w.pending = append(w.pending, piece...)
		}
		if piece[len(piece)-1] == '\n' {
			w.Flush()
		}
	}
	return len(data), nil
}

// Flush passes on a last line that has no end. It is for a log that was read whole: half a line may be half a secret.
func (w *LineWriter) Flush() {
	switch {
	case len(w.pending) > MaxLogLine:
		w.Line(LongLine)
	case len(w.pending) > 0:
		w.Line(colours().ReplaceAllString(strings.TrimRight(string(w.pending), "\r\n"), ""))
	}
	w.pending = w.pending[:0]
}

// ExplainedError carries the output of a program that has failed to the failure's report. Its own text holds none of
// that, since an error reaches places where no log may be shown.
type ExplainedError struct {
	Err error
	By  plan.Component
}

func (e *ExplainedError) Error() string { return e.Err.Error() }
func (e *ExplainedError) Unwrap() error { return e.Err }

// LinesOf splits a program's output. If its start was cut off, so is what is left of that line.
func LinesOf(output string, cut bool) (lines []string) {
	if cut {
		_, output, _ = strings.Cut(output, "\n")
	}
	w := LineWriter{Line: func(line string) { lines = append(lines, line) }}
	_, _ = w.Write([]byte(output))
	w.Flush()
	return lines
}
