package topf

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// route leads to a value of a template's data, such as Node, Data, mtu. An empty one leads to all of it.
type route []string

// Steps of a route that are no key.
const (
	anyItem = "\x00item"
	// anyKey stands for the keys alone, which SOPS never encrypts.
	anyKey = "\x00key"
)

func (r route) is(steps ...string) bool { return slices.Equal(r, steps) }

// under returns the rest of a route that starts with the steps.
func (r route) under(steps ...string) (rest route, ok bool) {
	if len(r) < len(steps) || !r[:len(steps)].is(steps...) {
		return nil, false
	}
	return r[len(steps):], true
}

// personal reports whether the value can differ between two nodes of one role.
func (r route) personal() bool {
	return len(r) == 0 || r[0] == "SchematicID" || r[0] == "Node" && !r.is("Node", "Role") && r.version() == ""
}

// version returns the section of the spec whose version the route leads to, or "".
func (r route) version() string {
	switch {
	case r.is("KubernetesVersion"):
		return "kubernetes"
	case r.is("TalosVersion"), r.is("Node", "TalosVersion"), r.is("Node", "RuntimeData", "TalosVersion"):
		return "talos"
	}
	return ""
}

// reach returns the values of topf.yaml that routes may lead to.
func reach(view *yamlnode.Node, routes ...route) (values []*yamlnode.Node) {
	for _, r := range routes {
		switch {
		case view == nil || len(r) > 0 && r[0] == anyKey:
		case len(r) == 0 || yamlnode.IsScalar(view):
			values = append(values, view)
		case yamlnode.IsMap(view) && r[0] != anyItem:
			values = append(values, reach(yamlnode.Get(view, r[0]), r[1:])...)
		default:
			for i, child := range view.Content {
				if yamlnode.IsList(view) || i%2 == 1 {
					values = append(values, reach(child, r[1:])...)
				}
			}
		}
	}
	return values
}

// origin is what a template's own text tells about a value.
type origin struct {
	// reads is all that the value can be made from. If exact, the value is what the one route leads to.
	reads []route
	exact bool
	// guesses are the texts that it may print as. One is believed only where it gives what was printed.
	guesses []guess
	// name is that of the template's variable that held it.
	name string
}

// guess is a row of texts and of values from the data.
type guess []term

// term is the value that route leads to or, if that is nil, text.
type term struct {
	text  string
	route route
}

func originAt(r route) origin {
	return origin{reads: []route{r}, exact: true, guesses: []guess{{{route: r}}}}
}

func (o origin) field(steps ...string) origin {
	switch {
	case len(steps) == 0:
		return o
	case o.exact:
		return originAt(slices.Concat(o.reads[0], steps))
	}
	return origin{reads: o.reads}
}

// constant returns the text of a value that is written in the template.
func (o origin) constant() (string, bool) {
	if len(o.reads) > 0 || len(o.guesses) != 1 || len(o.guesses[0]) != 1 {
		return "", false
	}
	return o.guesses[0][0].text, true
}

// scope holds the origins of dot, under ".", and of the variables.
type scope map[string]origin

// tracing follows values through one template.
type tracing struct {
	// reads is all that the template reads, and conditions the part of it that decides which text is written.
	reads, conditions []route
	// tangled is true if values move in ways that are not followed, and stirs if that may change the data itself.
	tangled, stirs bool
}

func (t *tracing) pipeline(pipe *parse.PipeNode, in scope) (o origin) {
	if pipe == nil {
		return o
	}
	for i, command := range pipe.Cmds {
		var args []origin
		for _, arg := range command.Args[1:] {
			args = append(args, t.operand(arg, in))
		}
		if i > 0 {
			args = append(args, o)
		}
		if function, ok := command.Args[0].(*parse.IdentifierNode); ok {
			o = t.call(function.Ident, args)
		} else if o = t.operand(command.Args[0], in); len(args) > 0 {
			o = t.call("", append(args, o))
		}
	}
	t.tangled = t.tangled || pipe.IsAssign
	for _, variable := range pipe.Decl {
		named := o
		named.name = strings.TrimPrefix(variable.Ident[0], "$")
		in[variable.Ident[0]] = named
	}
	return o
}

func (t *tracing) operand(n parse.Node, in scope) (o origin) {
	switch n := n.(type) {
	case *parse.DotNode:
		o = in["."]
	case *parse.FieldNode:
		o = in["."].field(n.Ident...)
	case *parse.VariableNode:
		o = in[n.Ident[0]].field(n.Ident[1:]...)
	case *parse.ChainNode:
		o = t.operand(n.Node, in).field(n.Field...)
	case *parse.PipeNode:
		o = t.pipeline(n, in)
	case *parse.StringNode:
		o.guesses = []guess{{{text: n.Text}}}
	case *parse.NumberNode:
		o.guesses = []guess{{{text: n.Text}}}
	}
	t.reads = distinct(append(t.reads, o.reads...))
	return o
}

func distinct(routes []route) []route {
	slices.SortFunc(routes, slices.Compare)
	return slices.CompactFunc(routes, slices.Equal)
}

var (
	// passing matches the functions that often give one of their arguments, but for quotes and indentation.
	passing  = regexp.MustCompile(`^(default|coalesce|or|ternary|s?quote|toString|toJson|n?indent|trim|int|int64)$`)
	stirring = regexp.MustCompile(`^(set|unset|(merge|mustMerge)(Overwrite)?)$`)
	verb     = regexp.MustCompile(`%[sdv]`)
)

// The most guesses for one value, and the most terms in one. A template could double either with each line.
const maxGuesses, maxTerms = 8, 32

func (t *tracing) call(function string, args []origin) (o origin) {
	for _, arg := range args {
		o.reads = distinct(append(o.reads, arg.reads...))
	}
	switch {
	case stirring.MatchString(function):
		t.tangled, t.stirs = true, true
	case (function == "index" || function == "get") && len(args) > 1:
		return lookUp(args[0], args[1:])
	case function == "dig" && len(args) > 2:
		last := len(args) - 1
		return t.call("default", []origin{args[last-1], lookUp(args[last], args[:last-1])})
	case passing.MatchString(function):
		if function == "default" {
			slices.Reverse(args)
		}
		for _, arg := range args {
			o.guesses = append(o.guesses, arg.guesses[:min(len(arg.guesses), maxGuesses-len(o.guesses))]...)
		}
	case function == "print":
		o.guesses = joined(make([]string, len(args)+1), args)
	case function == "printf" && len(args) > 0:
		if format, ok := args[0].constant(); ok {
			o.guesses = joined(verb.Split(format, -1), args[1:])
		}
	}
	return o
}

// lookUp returns the origin of what a map or a list has under the keys.
func lookUp(o origin, keys []origin) origin {
	var also []route
	for _, key := range keys {
		step, ok := key.constant()
		// Only a map whose keys are text has them as they are written.
		if !ok || !plainKey.MatchString(step) || step[0] <= '9' {
			step = anyItem
		}
		o, also = o.field(step), append(also, key.reads...)
	}
	if len(also) > 0 {
		return origin{reads: distinct(append(also, o.reads...))}
	}
	return o
}

// joined guesses that the values are printed between the texts.
func joined(texts []string, values []origin) []guess {
	if len(texts) != len(values)+1 {
		return nil
	}
	row := guess{{text: texts[0]}}
	for i, value := range values {
		if len(value.guesses) == 0 || len(row) > maxTerms {
			return nil
		}
		row = append(append(row, value.guesses[0]...), term{text: texts[i+1]})
	}
	return []guess{row}
}

// branch returns the scopes of the two lists of an if, a with or a range.
func (t *tracing) branch(b *parse.BranchNode, outer scope) (body, otherwise scope) {
	otherwise = maps.Clone(outer)
	o := t.pipeline(b.Pipe, otherwise)
	t.conditions = distinct(append(t.conditions, o.reads...))
	body = maps.Clone(otherwise)
	switch b.NodeType {
	case parse.NodeWith:
		body["."] = o
	case parse.NodeRange:
		body["."] = o.field(anyItem)
		for i, variable := range b.Pipe.Decl {
			held := body["."]
			if i == 0 && len(b.Pipe.Decl) == 2 {
				held = o.field(anyKey)
			}
			// A name such as $v says less than the key that it is written under.
			if name := strings.TrimPrefix(variable.Ident[0], "$"); len(name) > 1 {
				held.name = name
			}
			body[variable.Ident[0]] = held
		}
	}
	return body, otherwise
}
