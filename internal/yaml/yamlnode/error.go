package yamlnode

import (
	"bytes"
	"fmt"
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
	errorPlace  = regexp.MustCompile(`line (\d+)(?:, column \d+)?: `)
	errorOffset = regexp.MustCompile(`^offset (\d+): `)
	// An unquoted password that starts with * would come back as an anchor's name.
	anchorName = regexp.MustCompile(`anchor '.*'`)
)

// syntaxError explains an error of the library about data.
func syntaxError(err error, data []byte) *Error {
	text := anchorName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor")
	out := &Error{Line: 1}
	if places := errorPlace.FindAllStringSubmatchIndex(text, -1); places != nil {
		last := places[len(places)-1]
		out.Line, _ = strconv.Atoi(text[last[2]:last[3]])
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
