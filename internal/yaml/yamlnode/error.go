package yamlnode

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// Error is a mistake at a line. It never quotes a value.
type Error struct {
	Line          int
	Message, Hint string
	// UnknownKey is the key for which Decode found no field, if that is the mistake.
	UnknownKey string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// Errors is all that Decode found wrong with a file.
type Errors []*Error

func (e Errors) Error() string {
	texts := make([]string, len(e))
	for i, mistake := range e {
		texts[i] = mistake.Error()
	}
	return strings.Join(texts, "; ")
}

// The library keeps its error types to itself, so its text is all there is to read.
var (
	errorPlace  = regexp.MustCompile(`(?:line (\d+)(?:, column \d+)?|<unknown position>): `)
	errorOffset = regexp.MustCompile(`^offset (\d+): `)
	// An unquoted password that starts with * would come back as an anchor's name.
	anchorName = regexp.MustCompile(`anchor '.*'`)
)

// syntaxError explains an error of the library about data.
func syntaxError(err error, data []byte) *Error {
	text := anchorName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor")
	out := &Error{Line: 1}
	if places := errorPlace.FindAllStringSubmatchIndex(text, -1); places != nil {
		lineOf := func(place []int) (line int) {
			if place[2] >= 0 {
				line, _ = strconv.Atoi(text[place[2]:place[3]])
			}
			// The parser counts lines from 0, which it calls unknown, and the rest of the library from 1. That
			// includes an unknown anchor, which comes as a pointer to this type.
			if reflect.TypeOf(err).Name() == "ParserError" {
				line++
			}
			return max(line, 1)
		}
		last := places[len(places)-1]
		out.Line = blamedLine(data, text, lineOf(places[0]), lineOf(last))
		text = text[last[1]:]
	} else if match := errorOffset.FindStringSubmatch(text); match != nil {
		offset, _ := strconv.Atoi(match[1])
		out.Line += bytes.Count(data[:min(offset, len(data))], []byte("\n"))
		text = text[len(match[0]):]
	}
	out.Message = "invalid YAML: " + text
	switch {
	case strings.Contains(text, "UTF-8"):
		out.Hint = "save the file as UTF-8"
	case strings.Contains(text, "expected ',' or") && bytes.Contains(data, []byte("${{")):
		out.Hint = `inside { } or [ ], put a variable in quotes: "${{ vars.x }}"`
	case bytes.Contains(data, []byte("\n<<<<<<< ")):
		out.Hint = "the file holds the markers of a merge conflict"
	case bytes.HasPrefix(data, []byte("```")) || bytes.Contains(data, []byte("\n```")):
		out.Hint = "remove the lines with ```, which came along from Markdown"
	case bytes.Contains(data, []byte("\u00a0")):
		out.Hint = "the file has a no-break space, as text copied from a web page can; YAML needs a plain one"
	case bytes.Contains(data, []byte("\n\t")):
		out.Hint = "indent with spaces, not tabs"
	}
	return out
}

// blamedLine chooses between the line on which a value starts and the one on which the library gave up. That is the
// mistake's own, unless the mistake is that the value never ends.
func blamedLine(data []byte, problem string, start, end int) int {
	var first, last []byte
	lines := 0
	for line := range bytes.Lines(bytes.TrimRight(data, " \t\n")) {
		if lines++; lines == start {
			first = line
		}
		if lines == end {
			last = line
		}
	}
	indent := func(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " ")) }
	switch {
	case strings.Contains(problem, "could not find expected ':'"), strings.Contains(problem, "found unexpected"),
		strings.Contains(problem, "expected ',' or") && indent(last) <= indent(first):
		end = start
	}
	return max(min(end, lines), 1)
}
