package clusters

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

const maxVariableDepth = 20

// variables holds the value of each variable but a node's own, by its full name.
type variables struct {
	values map[string]*yamltree.Node
	// secretsUnread is true when secretVars has a problem, which explains each missing secret.
	secretsUnread bool
	// resolving holds the variables being replaced, which may use each other.
	resolving []string
	// replaced holds the results that are the same for every node of a release.
	replaced map[replacement]*yamltree.Node
	// holdsSecret holds the scalars into which a secret was put.
	holdsSecret map[*yamltree.Node]bool
	// bareWords holds the scalars that stand for an unquoted word such as no. See oldBool.
	bareWords map[*yamltree.Node]bool
	// nodeUses counts the uses of a node's variables, to tell which results those are.
	nodeUses int
}

// replacement identifies a result that nodes share, since talos.version is the same for them.
type replacement struct {
	written  *yamltree.Node
	ownTalos string
}

func (l *loader) defineVariables(root *yamltree.Node) {
	v := &l.variables
	v.values, v.replaced = map[string]*yamltree.Node{}, map[replacement]*yamltree.Node{}
	v.holdsSecret, v.bareWords = map[*yamltree.Node]bool{}, map[*yamltree.Node]bool{}
	if vars := root.Get("vars"); l.isMap(vars, "vars") {
		l.define(v.values, "vars", vars)
	}
	v.values["cluster.name"] = root.WithEntries(nil).WithText(yamltree.String, l.folder)
	if name := root.Get("name"); name.Text() != "" {
		v.values["cluster.name"] = name
		if _, isWord := l.oldBool(name); isWord {
			v.values["cluster.name"] = name.WithText(yamltree.String, name.Value)
		}
	}
	if at := l.substitute(root.Get("secretVars"), nil); at.IsSet() {
		file := l.onlyMap(l.open(at, asSecrets))
		v.secretsUnread = file == nil
		l.define(v.values, "secrets", file)
	}
	for _, section := range []string{"talos", "kubernetes"} {
		if n := l.substitute(root.Get(section).Get("version"), nil); n.IsSet() {
			v.values[section+".version"] = asVersion(n)
		}
	}
}

// asVersion gives a release its "v".
func asVersion(n *yamltree.Node) *yamltree.Node {
	if parsed, err := version.Parse(n.Value); err == nil && !n.Secret {
		return n.WithText(yamltree.String, parsed.String())
	}
	return n
}

func (l *loader) define(values map[string]*yamltree.Node, prefix string, n *yamltree.Node) {
	for _, e := range n.Fields() {
		if name := prefix + "." + e.Key; e.Value.IsSet() && l.spend(e.Value, len(name)) {
			values[name] = e.Value
			l.define(values, name, e.Value)
		}
	}
}

// isMap checks a value of the user's own shape.
func (l *loader) isMap(n *yamltree.Node, path string) bool {
	if n.IsSet() && n.Kind != yamltree.Map {
		l.reject(n, "write it as key: value", "%s must be a map, not %s", path, n.Kind)
	}
	return n.IsSet() && n.Kind == yamltree.Map
}

// substitute replaces the variables in scalars and keys. It shares whatever holds none.
func (l *loader) substitute(n *yamltree.Node, node *nodeVariables) *yamltree.Node {
	if n == nil || !n.Templated {
		return n
	}
	v, key := &l.variables, replacement{n, node.ownTalos().Text()}
	if out, ok := v.replaced[key]; ok {
		return out
	}
	uses := v.nodeUses
	var out *yamltree.Node
	switch n.Kind {
	case yamltree.Map:
		out = l.substituteMap(n, node)
	case yamltree.List:
		items := make([]*yamltree.Node, len(n.Items))
		for i, item := range n.Items {
			items[i] = l.substitute(item, node)
		}
		out = n.WithItems(items)
	default:
		out = l.substituteText(n, node)
	}
	if l.rejected[n] {
		l.rejected[out] = true
	}
	if v.nodeUses == uses {
		v.replaced[key] = out
	}
	return out
}

// substituteAll replaces the variables of a file, and reports whether it had any.
func (l *loader) substituteAll(s *source, node *nodeVariables) (documents []*yamltree.Node, changed bool) {
	for _, document := range s.documents {
		documents, changed = append(documents, l.substitute(document, node)), changed || document.Templated
	}
	return documents, changed
}

func (l *loader) substituteMap(n *yamltree.Node, node *nodeVariables) *yamltree.Node {
	entries := slices.Clone(n.Entries)
	renamed := false
	for i := range entries {
		e := &entries[i]
		if e.Templated {
			written := &yamltree.Node{Kind: yamltree.Scalar, Value: e.Key, File: e.Value.File, Line: e.Value.Line}
			key := l.substituteText(written, node)
			if key.Secret {
				l.rejectSecret(key, "use vars instead", "a key")
			}
			if l.rejected[key] {
				*e = yamltree.Entry{Key: e.Key, Value: key.WithText(yamltree.String, "")}
				l.rejected[e.Value] = true
				continue
			}
			e.Key, e.Quoted, e.Templated, renamed = key.Value, true, false, true
		}
		e.Value = l.substitute(e.Value, node)
	}
	if renamed {
		seen := map[string]bool{}
		for _, e := range entries {
			if seen[e.Key] {
				l.fail(e.Value, "", "duplicate key %.80q, once variables are replaced", e.Key)
			}
			seen[e.Key] = true
		}
	}
	return n.WithEntries(entries)
}

// reference matches an escape, a variable, or the opening of a broken one.
var reference = regexp.MustCompile(`\$\$\{\{|\$\{\{(?:\s*([\w.-]+)\s*\}\})?`)

const literalHint = `write $${{ for the text itself, or start the file with "# gitopsctl: no-substitution"`

func (l *loader) substituteText(n *yamltree.Node, node *nodeVariables) *yamltree.Node {
	var text strings.Builder
	tag, bareWord, borrowed, failed, end := yamltree.String, false, false, false, 0
	for _, match := range reference.FindAllStringSubmatchIndex(n.Value, -1) {
		text.WriteString(n.Value[end:match[0]])
		end = match[1]
		if n.Value[match[0]+1] == '$' {
			text.WriteString(yamltree.Opening)
			continue
		}
		var value *yamltree.Node
		if match[2] < 0 {
			l.fail(n, literalHint, "a variable must look like ${{ vars.x }}")
		} else {
			value = l.lookUp(n, n.Value[match[2]:match[3]], node)
		}
		if failed = failed || value == nil || !l.spend(n, len(value.Value)); failed {
			continue
		}
		text.WriteString(value.Value)
		borrowed = borrowed || value.Secret
		// Alone and unquoted, a variable keeps its type.
		if !n.Quoted && end-match[0] == len(n.Value) {
			tag = value.Tag
			_, bareWord = l.oldBool(value)
		}
	}
	if failed {
		out := n.WithText(yamltree.String, n.Value)
		l.rejected[out] = true
		return out
	}
	text.WriteString(n.Value[end:])
	out := n.WithText(tag, text.String())
	if out.Secret = borrowed; n.Secret {
		out = l.secret(out)
	}
	if borrowed {
		l.variables.holdsSecret[out] = true
	}
	if bareWord {
		l.variables.bareWords[out] = true
	}
	return out
}

// lookUp returns a variable's value, or nil once there is a problem that says why it has none.
func (l *loader) lookUp(at *yamltree.Node, name string, node *nodeVariables) *yamltree.Node {
	v := &l.variables
	shown := "${{ " + name[:min(len(name), 80)] + " }}"
	if at.Secret {
		shown = "in an encrypted value"
	}
	value := v.values[name]
	if own := node.ownTalos(); own != nil && name == "talos.version" {
		value = own
	}
	if name == "node.name" || name == "node.address" || strings.HasPrefix(name, nodeVars+".") {
		v.nodeUses++
		if value = l.lookUpInNode(at, name, shown, node); value == nil {
			return nil
		}
	}
	switch {
	case value == nil && v.secretsUnread && strings.HasPrefix(name, "secrets."):
	case value == nil:
		l.fail(at, l.variableHint(name, node), "unknown variable %s", shown)
	case value.Kind != yamltree.Scalar:
		l.fail(at, "a variable can never become structure; use an anchor or a patch",
			"the variable %s is %s, not a single value", shown, value.Kind)
	case slices.Contains(v.resolving, name) || len(v.resolving) > maxVariableDepth:
		l.fail(at, "", "the variable %s refers to itself, or through more than %d others", shown, maxVariableDepth)
	case l.spend(at, value.Size):
		v.resolving = append(v.resolving, name)
		value = l.substitute(value, node)
		v.resolving = v.resolving[:len(v.resolving)-1]
		if !l.rejected[value] {
			return value
		}
	}
	return nil
}

func (l *loader) variableHint(name string, node *nodeVariables) string {
	const mostSearched = 1_000
	var own map[string]*yamltree.Node
	if node != nil {
		own = node.values
	}
	if len(l.problems) >= maxProblems || len(l.variables.values)+len(own) > mostSearched {
		return ""
	}
	known := slices.Concat(slices.Sorted(maps.Keys(l.variables.values)), []string{"node.name", "node.address"},
		slices.Sorted(maps.Keys(own)))
	// The cluster's vars and a node's are apart, and easy to take for each other.
	for _, other := range []string{"node." + name, strings.TrimPrefix(name, "node.")} {
		if slices.Contains(known, other) {
			return fmt.Sprintf("did you mean %q?", other)
		}
	}
	if hint := spec.Suggest(name, known); strings.HasSuffix(hint, "?") {
		return hint
	}
	if strings.HasPrefix(name, nodeVars+".") {
		return "define it under the vars of the node, of its group or role, or of defaults"
	}
	switch prefix, _, _ := strings.Cut(name, "."); prefix {
	case "vars":
		return "define it under vars"
	case "secrets":
		return "define it in the file that secretVars names"
	default:
		return literalHint
	}
}
