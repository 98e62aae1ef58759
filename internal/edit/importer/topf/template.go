package topf

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	gotemplate "text/template"
	"text/template/parse"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer/templates"
)

// template is a Go template that reports, as it runs, which of its actions wrote which text.
type template struct {
	tracing
	program *gotemplate.Template
	// signals holds what each text that was added to the program stands for, by the address of its one byte.
	signals map[*byte]signal
	actions []*action
}

// signal says that an action's output comes next, or that a comment stood here.
type signal struct {
	action  *action
	comment string
}

// action is a {{ … }} that prints a value.
type action struct {
	origin
	number, line int
	// looped is true inside a range.
	looped bool
}

// piece is a part of a template's output: its own text, what an action printed, or one of its comments.
type piece struct {
	text string
	signal
}

func (s *source) parseTemplate(f *file) {
	const name = "template"
	program, err := s.engine.Parse(name, string(f.Plain))
	if err != nil {
		s.failTemplate(f, err, "")
		return
	}
	t := &template{program: program.Option("missingkey=error"), signals: map[*byte]signal{}}
	for _, defined := range program.Templates() {
		in := scope{}
		if defined.Name() == name {
			in["."], in["$"] = originAt(route{}), originAt(route{})
		}
		t.instrument(defined.Root, in, false)
	}
	if t.tangled {
		t.conditions = t.reads
	}
	if t.stirs {
		s.stirred = distinct(append(s.stirred, t.reads...))
	}
	f.template = t
}

// instrument traces the values of a list, and adds the signals to it.
func (t *template) instrument(list *parse.ListNode, in scope, looped bool) {
	if list == nil {
		return
	}
	send := func(what signal) parse.Node {
		text := make([]byte, 1)
		t.signals[&text[0]] = what
		return &parse.TextNode{NodeType: parse.NodeText, Text: text}
	}
	var nodes []parse.Node
	for _, n := range list.Nodes {
		switch n := n.(type) {
		case *parse.ActionNode:
			if o := t.pipeline(n.Pipe, in); len(n.Pipe.Decl) == 0 {
				t.actions = append(t.actions, &action{origin: o, number: len(t.actions), line: n.Line, looped: looped})
				nodes = append(nodes, send(signal{action: t.actions[len(t.actions)-1]}))
			}
		case *parse.CommentNode:
			nodes = append(nodes, send(signal{comment: strings.TrimSuffix(strings.TrimPrefix(n.Text, "/*"), "*/")}))
		case *parse.TemplateNode:
			t.pipeline(n.Pipe, in)
			t.tangled = true
		}
		if b := templates.Branch(n); b != nil {
			body, otherwise := t.branch(b, in)
			t.instrument(b.List, body, looped || b.NodeType == parse.NodeRange)
			t.instrument(b.ElseList, otherwise, looped)
		}
		nodes = append(nodes, n)
	}
	list.Nodes = nodes
}

// recording takes a template's output.
type recording struct {
	template *template
	pieces   []piece
	printing bool
}

func (r *recording) Write(text []byte) (int, error) {
	if len(text) == 0 {
		// The engine's own step ends each action.
		r.printing = false
		return 0, nil
	}
	switch what, isSignal := r.template.signals[&text[0]]; {
	case isSignal:
		r.pieces, r.printing = append(r.pieces, piece{signal: what}), what.action != nil
	case r.printing:
		r.pieces[len(r.pieces)-1].text += string(text)
	default:
		r.pieces = append(r.pieces, piece{text: string(text)})
	}
	return len(text), nil
}

// run runs a file's template for a node. It returns nothing after a problem.
func (s *source) run(f *file, n *node, data *templateData) []piece {
	out := &recording{template: f.template}
	err := s.engine.Execute(f.template.program, out, data)
	if err == nil {
		return out.pieces
	}
	_, refused := errors.AsType[*templates.Refusal](err)
	secrets := s.encryptedIn(reach(n.view, slices.Concat(f.template.reads, s.stirred)...)...)
	parts := templateError.FindStringSubmatch(err.Error())
	if len(secrets) > 0 && !refused && !missingKey.MatchString(parts[4]) {
		// What follows the place may quote a value.
		err = errors.New(parts[1] + parts[3] + "the reason is withheld, since it may quote an encrypted value")
	}
	s.failTemplate(f, err, " for "+n.host())
	return nil
}

// templateError takes the package's message apart: its line, the action, and the reason. It matches any text.
var templateError = regexp.MustCompile(
	`(?s)^(template: template:(\d+):(?:\d+:)? )?(?:executing "[^"]*" )?(at <.*?>: )?(.*)`)

// missingKey is the commonest reason, and quotes only the template.
var missingKey = regexp.MustCompile(`^map has no entry for key "\w+"$`)

func (s *source) failTemplate(f *file, err error, forNode string) {
	parts := templateError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[2])
	if refused, ok := errors.AsType[*templates.Refusal](err); ok {
		s.Fail(f.at(line), refused.Message, refused.Hint)
		return
	}
	s.Fail(f.at(line), "the template fails"+forNode+": "+parts[3]+parts[4], "")
}

// readsOf returns all that an action's value can be made from.
func (s *source) readsOf(t *template, a *action) []route {
	if t.tangled {
		return slices.Concat(t.reads, s.stirred)
	}
	return slices.Concat(a.reads, s.stirred)
}

// sourceLine returns a function that tells which line of a template gave a line of its result, as far as the text
// before each line's first action shows. It is nil for a plain file, whose lines stay where they are.
func (f *file) sourceLine(result string) func(int) int {
	const mostLines = 10_000
	if f.template == nil {
		return nil
	}
	return func(number int) (found int) {
		written, lines := strings.Split(string(f.Plain), "\n"), strings.Split(result, "\n")
		if len(written) > mostLines || number > min(mostLines, len(lines)) {
			return 0
		}
		for _, line := range lines[:number] {
			for step := range written {
				i := (found + step) % len(written)
				start, _, templated := strings.Cut(written[i], "{{")
				if strings.TrimSpace(start) != "" && (line == start || templated && strings.HasPrefix(line, start)) {
					found = i + 1
					break
				}
			}
		}
		return found
	}
}

// inTopfOrder returns the nodes as topf goes through them: control planes first, and then by host.
func (s *source) inTopfOrder() []*node {
	return slices.SortedStableFunc(slices.Values(s.nodes), func(a, b *node) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.host(), b.host()))
	})
}
