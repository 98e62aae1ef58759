package topf

import (
	"errors"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// result is what a file gives one node.
type result struct {
	*place
	node *node
	// pieces is nil for a plain file.
	pieces []piece
	*outcome
}

// outcome is a text that topf reads as YAML.
type outcome struct {
	text string
	// documents are those that are not empty.
	documents []*yamlnode.Node
}

// runPatches works out what each patch file gives each node.
func (s *source) runPatches() error {
	contexts := s.contexts()
	for _, n := range s.inTopfOrder() {
		for _, r := range n.results {
			s.resolve(r, contexts[n])
		}
		// The other nodes would mostly repeat the problems.
		if err := s.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) resolve(r *result, data *templateData) {
	if r.template == nil {
		if r.plain == nil {
			r.plain = s.parse(r.file, string(r.Plain))
			s.refuseReferences(r.path, r.plain.documents...)
			if r.Secret {
				s.sensitive = append(s.sensitive, yamlnode.Scalars(yamlnode.List(r.plain.documents...))...)
			}
		}
		r.outcome = r.plain
		return
	}
	r.pieces = s.run(r.file, r.node, data)
	var text strings.Builder
	for _, p := range r.pieces {
		text.WriteString(p.text)
		switch {
		case p.action == nil:
		case len(s.secretsOf(r, p.action)) > 0:
			s.sensitive = append(s.sensitive, strings.TrimSpace(p.text))
		case strings.Contains(p.text, "<no value>"), strings.Contains(p.text, "<nil>"):
			s.note(r.at(p.action.line), "a value is missing for %s, so topf writes <no value> or <nil> there, "+
				"and so does the spec", r.node.host())
		}
	}
	r.outcome = s.parse(r.file, text.String())
}

// secretsOf names the encrypted values that an action's output can be made from.
func (s *source) secretsOf(r *result, a *action) []string {
	if len(s.encrypted) == 0 {
		return nil
	}
	return s.encryptedIn(reach(r.node.view, s.readsOf(r.template, a)...)...)
}

func (s *source) parse(f *file, text string) *outcome {
	line := f.sourceLine(text)
	if line == nil {
		line = func(number int) int { return number }
	}
	documents, err := readDocuments(text)
	if bad, ok := errors.AsType[*yamlnode.Error](err); ok {
		s.Fail(f.at(line(bad.Line)), bad.Message, bad.Hint)
	}
	for _, document := range documents {
		if !yamlnode.IsMap(document) {
			s.Fail(f.at(line(document.Line)), "the document is not a mapping, so topf refuses it",
				"topf takes no JSON6902 patch; write a strategic merge patch")
		}
	}
	return &outcome{text, documents}
}

// readDocuments returns the documents that topf does not skip.
func readDocuments(text string) ([]*yamlnode.Node, error) {
	read, err := yamlnode.Reader{Strict: true}.Read([]byte(text))
	return slices.DeleteFunc(read.Values(), func(n *yamlnode.Node) bool {
		return yamlnode.IsNull(n) || yamlnode.IsMap(n) && len(n.Content) == 0
	}), err
}
