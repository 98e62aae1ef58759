package topf

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// unquoted is a scalar without quotes, in its surroundings.
type unquoted struct {
	*yamlnode.Node
	key string
	// bracketed is true inside [ ] or { }.
	bracketed bool
}

// respell edits the unquoted scalars of a text in place, so that its comments and its layout stay.
// It also returns the lines that changed.
func respell(text string, edit func(unquoted) string) (string, []int) {
	documents, err := yamlnode.Parse([]byte(text))
	if err != nil {
		return text, nil
	}
	var scalars []unquoted
	var gather func(at unquoted)
	gather = func(at unquoted) {
		if yamlnode.IsScalar(at.Node) && at.Style == 0 && at.Value != "" {
			scalars = append(scalars, at)
		}
		for i, child := range at.Content {
			inner := unquoted{child, "", at.bracketed || at.Style&yaml.FlowStyle != 0}
			if yamlnode.IsMap(at.Node) && i%2 == 1 {
				inner.key = at.Content[i-1].Value
			}
			gather(inner)
		}
	}
	gather(unquoted{Node: yamlnode.List(documents...)})

	lines := strings.Split(text, "\n")
	var changed []int
	// From the end, so that an edit moves no scalar that is still to come.
	for _, scalar := range slices.Backward(scalars) {
		edited := edit(scalar)
		if edited == scalar.Value || scalar.Line > len(lines) {
			continue
		}
		line := []rune(lines[scalar.Line-1])
		start := min(scalar.Column-1, len(line))
		if scalar.Anchor != "" {
			start = min(start+len("&"+scalar.Anchor), len(line))
		}
		lines[scalar.Line-1] = string(line[:start]) + strings.Replace(string(line[start:]), scalar.Value, edited, 1)
		changed = append(changed, scalar.Line)
	}
	slices.Reverse(changed)
	return strings.Join(lines, "\n"), changed
}

// fileMode matches a key and a value that every reader takes as the same number, and that is clearest in octal.
var fileMode = regexp.MustCompile(`^(permissions|mode|defaultMode|fileMode): 0o?[0-7]+$`)

// normalise spells numbers and booleans as topf does, which decodes each patch and writes it again.
// In a field that takes text, its 1.10 is "1.1", where ours would be "1.10".
func normalise(text string) (string, []int) {
	return respell(text, func(scalar unquoted) string {
		n := *scalar.Node
		if !fileMode.MatchString(scalar.key + ": " + n.Value) {
			importer.NormaliseNumber(&n)
		}
		return n.Value
	})
}

// sameValue reports whether topf would make the same of two values, their types included.
func sameValue(a, b *yamlnode.Node) bool {
	if yamlnode.IsScalar(a) && yamlnode.IsScalar(b) {
		return a.ShortTag() == b.ShortTag() && a.Value == b.Value
	}
	return a.Kind == b.Kind && slices.EqualFunc(a.Content, b.Content, sameValue)
}

// means reports whether a text holds the documents.
func means(text string, documents []*yamlnode.Node) bool {
	read, err := readDocuments(text)
	return err == nil && slices.EqualFunc(read, documents, sameValue)
}
