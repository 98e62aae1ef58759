package topf

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// outline is a template's result for one node, with a word in place of each value that a variable could give.
// Nodes whose outlines have the same text can share a file.
type outline struct {
	*result
	text  string
	holes map[string]hole
	// written holds the actions whose output is YAML structure, and so stands in text as it is.
	written []*action
}

// hole is a value that an action printed.
type hole struct {
	*action
	value string
}

var holeWord = regexp.MustCompile(`zqhole\d+x\d+qz`)

// Past maxHoles a result is kept whole. Past maxTrials it is, if any of its values is structure.
const maxHoles, maxTrials = 2_000, 100

// outlineOf finds the values of a result that a variable can stand for.
func (s *source) outlineOf(r *result) *outline {
	pieces := s.trim(r)
	var candidates []int
	words, counts := map[int]string{}, map[*action]int{}
	for i, p := range pieces {
		if p.action != nil {
			candidates = append(candidates, i)
			words[i] = fmt.Sprintf("zqhole%dx%dqz", p.action.number, counts[p.action])
			counts[p.action]++
		}
	}
	with := func(open []int, comments commentPlace) *outline {
		o := &outline{result: r, holes: map[string]hole{}}
		texts := slices.Clone(pieces)
		for _, i := range open {
			o.holes[words[i]], texts[i].text = hole{pieces[i].action, pieces[i].text}, words[i]
		}
		for _, i := range candidates {
			if _, isOpen := o.holes[words[i]]; !isOpen {
				o.written = append(o.written, pieces[i].action)
			}
		}
		o.text = assemble(texts, comments)
		return o
	}
	open := candidates
	if len(open) > maxHoles || !with(open, nowhere).holds() {
		open = nil
		for i := 0; i < len(candidates) && len(candidates) <= maxTrials; i++ {
			if more := append(slices.Clip(open), candidates[i]); with(more, nowhere).holds() {
				open = more
			}
		}
	}
	// Inside a block of text, a comment would be text.
	for _, comments := range []commentPlace{inPlace, onTop} {
		if o := with(open, comments); o.holds() {
			return o
		}
	}
	return with(open, nowhere)
}

var (
	quoted   = regexp.MustCompile(`(?s)^(\s*")([^"\\]*)(")$|^(\s*')([^']*)(')$|^(\s+)(.*)()$`)
	numbered = regexp.MustCompile(`^\d+\.\d`)
)

// trim moves the edges of printed values to where the spec's variables have them: quotes and indentation are
// the template's own text, and a version has its v.
func (s *source) trim(r *result) (pieces []piece) {
	for _, p := range r.pieces {
		if p.action == nil {
			pieces = append(pieces, p)
			continue
		}
		before, after := "", ""
		if parts := quoted.FindStringSubmatch(p.text); parts != nil && !p.action.exact {
			before, after = parts[1]+parts[4]+parts[7], parts[3]+parts[6]
			p.text = parts[2] + parts[5] + parts[8]
		} else if last := len(pieces) - 1; last >= 0 && pieces[last].action == nil && readsVersion(p.action.reads) &&
			numbered.MatchString(p.text) && strings.HasSuffix(pieces[last].text, "v") {
			pieces[last].text, p.text = strings.TrimSuffix(pieces[last].text, "v"), "v"+p.text
		}
		pieces = append(pieces, piece{text: before}, p, piece{text: after})
	}
	return pieces
}

func readsVersion(reads []route) bool {
	return slices.ContainsFunc(reads, func(r route) bool { return r.version() != "" })
}

// commentPlace is where a template's own comments go, as YAML comments.
type commentPlace int

const (
	inPlace commentPlace = iota
	onTop
	nowhere
)

func assemble(pieces []piece, comments commentPlace) string {
	var text strings.Builder
	type note struct {
		at   int
		text string
	}
	var notes []note
	seen := map[string]bool{}
	for _, p := range pieces {
		if text.WriteString(p.text); p.comment != "" && !seen[p.comment] && comments != nowhere {
			notes, seen[p.comment] = append(notes, note{text.Len(), p.comment}), true
		}
	}
	whole, done := text.String(), 0
	text.Reset()
	for _, n := range notes {
		// A comment goes above its line, or below if it came after that line's text.
		at := strings.LastIndexByte(whole[:n.at], '\n') + 1
		if end := strings.IndexByte(whole[n.at:], '\n'); end >= 0 && strings.TrimSpace(whole[at:n.at]) != "" {
			at = n.at + end + 1
		}
		if comments == onTop {
			at = 0
		}
		at = max(at, done)
		text.WriteString(whole[done:at])
		indent := whole[at : len(whole)-len(strings.TrimLeft(whole[at:], " "))]
		for line := range strings.Lines(strings.TrimSpace(n.text)) {
			text.WriteString(strings.TrimRight(indent+"# "+strings.TrimSpace(line), " ") + "\n")
		}
		done = at
	}
	return text.String() + whole[done:]
}

// withVariables returns an outline's text as the spec reads it, with what spell gives for each word.
func withVariables(text string, spell func(word string) string) string {
	text, _ = respell(importer.Escape(text), func(scalar unquoted) string {
		// A variable's braces would end the brackets.
		if scalar.bracketed && holeWord.MatchString(scalar.Value) {
			return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(scalar.Value) + `"`
		}
		return scalar.Value
	})
	return holeWord.ReplaceAllStringFunc(text, spell)
}

var standIn = regexp.MustCompile(`\$\$\{\{|\$\{\{ (` + holeWord.String() + `) \}\}`)

// holds reports whether the outline gives the result once the spec has replaced its variables.
// topf inserts text before it reads YAML, and the spec replaces values afterwards.
func (o *outline) holds() bool {
	documents, err := readDocuments(withVariables(o.text, importer.Reference))
	yamlnode.Each(yamlnode.List(documents...), func(n *yamlnode.Node) {
		if match := standIn.FindStringSubmatch(n.Value); match != nil {
			alone := match[0] == n.Value && n.Style == 0
			n.Value = standIn.ReplaceAllStringFunc(n.Value, func(variable string) string {
				if word := holeWord.FindString(variable); word != "" {
					return o.holes[word].value
				}
				return variable[1:]
			})
			if alone && importer.Typed(n.Value) {
				n.Tag = mustRead(n.Value)[0].Tag
			}
		}
	})
	return err == nil && slices.EqualFunc(documents, o.documents, sameValue)
}

var documentStart = regexp.MustCompile(`(?m)^---(\s|$)`)

// sections cuts a text before each "---".
func sections(text string) (all []string) {
	start := 0
	for _, match := range documentStart.FindAllStringIndex(text, -1) {
		all, start = append(all, text[start:match[0]]), match[0]
	}
	last := text[start:]
	if !strings.HasSuffix(last, "\n") && means(last+"\n", mustRead(last)) {
		last += "\n"
	}
	return append(all, last)
}

// splitShared takes the documents that all the outlines have out of them, so that those are written once.
// All documents of one kind stay together, since their order can matter. It returns nothing if none is shared.
func splitShared(outlines []*outline) (shared, rest []*outline) {
	byKind := make([]map[string]string, len(outlines))
	kinds := map[string]string{}
	for i, o := range outlines {
		byKind[i] = map[string]string{}
		for _, section := range sections(o.text) {
			if _, known := kinds[section]; !known {
				kinds[section] = "#"
				for _, document := range mustRead(section) {
					kinds[section] = yamlnode.Text(document, "kind")
				}
			}
			byKind[i][kinds[section]] += strings.TrimSpace(section)
		}
	}
	differs := map[string]bool{}
	for _, texts := range byKind {
		for kind := range texts {
			if holeWord.MatchString(kind) {
				return nil, nil
			}
			differs[kind] = differs[kind] || texts[kind] != byKind[0][kind]
		}
		for kind := range byKind[0] {
			differs[kind] = differs[kind] || texts[kind] != byKind[0][kind]
		}
	}
	for _, o := range outlines {
		common, own := *o, *o
		common.text, own.text = "", ""
		for _, section := range sections(o.text) {
			if differs[kinds[section]] {
				own.text += section
			} else {
				common.text += section
			}
		}
		if shared, rest = append(shared, &common), append(rest, &own); !means(common.text, mustRead(shared[0].text)) {
			return nil, nil
		}
	}
	if len(mustRead(shared[0].text)) == 0 {
		return nil, nil
	}
	return shared, rest
}

// mustRead returns the documents of a text that has been read before.
func mustRead(text string) []*yamlnode.Node {
	documents, _ := readDocuments(text)
	return documents
}
