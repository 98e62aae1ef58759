package topf

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// variables are those that the spec's patches have come to use.
type variables struct {
	// used holds the values of data that became variables, and what each is set to.
	used map[*yamlnode.Node]*yamlnode.Node
	// made holds each node's variables for the values that a template computes.
	made map[*node]*yamlnode.Node
	// secretNames holds the name that each encrypted value of data has among the secrets.
	secretNames map[*yamlnode.Node]string
}

var (
	plainKey  = regexp.MustCompile(`^[\w-]+$`)
	notInName = regexp.MustCompile(`\W+`)
)

// saying is how the spec can say a value for one node.
type saying struct {
	// text has variables, unless it is literal.
	text    string
	literal bool
	// data are the values of topf.yaml that it refers to.
	data []datum
	// secrets name the encrypted values that a literal was made from.
	secrets []string
}

// datum is a single value under a data key.
type datum struct {
	value *yamlnode.Node
	keys  []string
	// owner is nil for the cluster's data.
	owner *node
}

func printed(n *yamlnode.Node) string {
	var value any
	_ = yamlnode.Unmarshal(n, &value) // checkKeys has seen that this works
	return fmt.Sprint(value)
}

// variable returns the spec's variable for a route, and its value. Its name is empty if the spec has none.
func (s *source) variable(n *node, r route) (name, value string, data []datum) {
	switch {
	case r.is("ClusterName"):
		return "cluster.name", yamlnode.Text(s.root, "clusterName"), nil
	case r.is("Node", "Host"):
		return "node.name", n.host(), nil
	case r.is("Node", "IP"), r.is("Node", "IP", "String"), r.is("Node", "Endpoint"), r.is("Node", "Address"):
		return "node.address", n.dialled(), nil
	}
	d, prefix := datum{value: yamlnode.Get(n.view, r...)}, "vars."
	if keys, ok := r.under("Node", "Data"); ok {
		d.keys, d.owner, prefix = keys, n, "node.vars."
	} else {
		d.keys, _ = r.under("Data")
	}
	if !yamlnode.IsScalar(d.value) || len(d.keys) == 0 ||
		slices.ContainsFunc(d.keys, func(key string) bool { return !plainKey.MatchString(key) }) {
		return "", "", nil
	}
	if _, secret := s.encrypted[d.value]; secret && d.owner == nil {
		return s.secretFor(d), printed(d.value), []datum{d}
	}
	return prefix + strings.Join(d.keys, "."), printed(d.value), []datum{d}
}

// say finds variables that give what an action printed. Without any, the value is said as it is.
func (s *source) say(o *outline, h hole) saying {
	for _, g := range h.guesses {
		var said saying
		value, variables, known := "", 0, true
		for _, t := range g {
			if t.route == nil {
				said.text, value = said.text+importer.Escape(t.text), value+t.text
				continue
			}
			name, its, data := s.variable(o.node, t.route)
			said.text, said.data = said.text+importer.Reference(name), append(said.data, data...)
			value, variables, known = value+its, variables+1, known && name != ""
		}
		if known && variables > 0 && value == h.value {
			return said
		}
	}
	said := saying{text: importer.Escape(h.value), literal: true, secrets: s.secretsOf(o.result, h.action)}
	releases := map[string]string{
		"talos": s.talosVersion(o.node.entry), "kubernetes": withV(yamlnode.Text(s.root, "kubernetesVersion")),
	}
	for _, r := range h.reads {
		section := r.version()
		if section != "" && said.secrets == nil && strings.Contains(said.text, releases[section]) {
			said.text = strings.ReplaceAll(said.text, releases[section], importer.Reference(section+".version"))
			said.literal = false
		}
	}
	return said
}

// spell writes a form with variables. shared is true if nodes that are added later will get it too.
// It also names the encrypted values that the text holds, for which it must be encrypted whole.
func (s *source) spell(f *form, shared bool) (text string, secrets []string) {
	first := f.outlines[0]
	for _, o := range f.outlines {
		for _, a := range o.written {
			secrets = append(secrets, s.secretsOf(o.result, a)...)
		}
	}
	spelt := map[string]string{}
	lines := strings.Split(first.text, "\n")
	for i, line := range lines {
		lines[i] = holeWord.ReplaceAllStringFunc(line, func(word string) string {
			h, isHole := first.holes[word]
			if !isHole {
				spelt[word] = word
				return word
			}
			if spelt[word] = s.fillHole(f, word, nameFor(h.action, line), shared); spelt[word] == "" {
				return h.value
			}
			return word
		})
	}
	text = strings.Join(lines, "\n")
	// A value that is written out keeps the comment that it has in topf.yaml.
	for i, line := range strings.Split(first.text, "\n") {
		if word := holeWord.FindString(line); word != "" && spelt[word] == "" && !strings.Contains(line, "#") {
			lines[i] += s.commentOn(first, first.holes[word])
		}
	}
	if commented := strings.Join(lines, "\n"); means(commented, mustRead(text)) {
		text = commented
	}
	text = withVariables(text, func(word string) string { return cmp.Or(spelt[word], word) })
	slices.Sort(secrets)
	return tidy(text), slices.Compact(secrets)
}

func (s *source) commentOn(o *outline, h hole) string {
	for _, value := range reach(o.node.view, h.reads...) {
		if h.exact && value.LineComment != "" && value.Value == h.value {
			return " " + value.LineComment
		}
	}
	return ""
}

var blankLines = regexp.MustCompile(`\n([ \t]*\n){2,}`)

// tidy takes out the blank lines that a template's actions leave, unless they are part of a value.
func tidy(text string) string {
	tidied := strings.TrimLeft(blankLines.ReplaceAllString(strings.TrimRight(text, " \n")+"\n", "\n\n"), "\n")
	if documents, err := readDocuments(text); err == nil && means(tidied, documents) {
		return tidied
	}
	return text
}

// fillHole returns the variables that give a hole's value for each node of a form, or "" to write the value itself.
func (s *source) fillHole(f *form, word, name string, shared bool) string {
	first := f.outlines[0]
	a := first.holes[word].action
	sayings := make([]saying, len(f.outlines))
	alike := true
	for i, o := range f.outlines {
		sayings[i] = s.say(o, o.holes[word])
		alike = alike && sayings[i].text == sayings[0].text && len(sayings[i].secrets) == len(sayings[0].secrets)
		for _, d := range sayings[i].data {
			s.use(d)
		}
	}
	said := sayings[0]
	if alike && !said.literal {
		return said.text
	}
	// What is a node's own must not reach the next node of a shared layer. A list that all have alike is no one's own.
	own := shared && slices.ContainsFunc(a.reads, route.personal) && (!a.looped || len(f.outlines) == 1)
	computed := !a.looped && len(a.reads) > 0 &&
		!slices.ContainsFunc(sayings, func(x saying) bool { return !x.literal })
	switch {
	case (!alike || own) && computed:
		name = s.makeVariable(f, word, name, sayings)
		s.note(first.at(a.line), "a spec computes nothing, so each node has this value as %s, "+
			"which is yours to keep up to date", name)
	case !alike || own:
		name = s.makeVariable(f, word, name, sayings)
	case said.secrets != nil:
		name = s.addSecret(name, first.holes[word].value, said.secrets)
	default:
		if computed && !a.reads[0].is("Node", "Role") {
			s.note(first.at(a.line), "the spec has no variable for this value, so it is written out")
		}
		return ""
	}
	return importer.Reference(name)
}

var keyOnLine = regexp.MustCompile(`^[\s-]*["']?(?:[\w.-]*[./])?([A-Za-z][\w-]*)["']?:\s`)

// nameFor names a computed value: as the template does, or after its key in the data or in the patch.
func nameFor(a *action, line string) string {
	var guessed, read, key string
	for _, g := range slices.Backward(a.guesses) {
		if r := g[0].route; len(g) == 1 && len(r) > 0 && plainKey.MatchString(r[len(r)-1]) {
			guessed = r[len(r)-1]
		}
	}
	for _, step := range slices.Concat(a.reads...) {
		if plainKey.MatchString(step) {
			read = step
		}
	}
	if match := keyOnLine.FindStringSubmatch(line); match != nil && !holeWord.MatchString(match[1]) {
		key = match[1]
	}
	name := strings.Replace(cmp.Or(a.name, guessed, key, read, "value"), "IP", "ip", 1)
	name = notInName.ReplaceAllString(name, "_")
	return strings.ToLower(name[:1]) + name[1:]
}

// makeVariable gives each node of a form a variable that says its value, and returns the variable's full name.
func (s *source) makeVariable(f *form, word, name string, sayings []saying) string {
	values := make([]*yamlnode.Node, len(sayings))
	for i, o := range f.outlines {
		if values[i] = importer.VarValue(sayings[i].text); sayings[i].secrets != nil {
			secret := s.addSecret(o.node.Label()+"_"+name, o.holes[word].value, sayings[i].secrets)
			values[i] = yamlnode.String(importer.Reference(secret))
		}
	}
	isItself := func(i int, name string) bool { return values[i].Value == importer.Reference("node.vars."+name) }
	name = unused(name, "_", func(name string) bool {
		for i, o := range f.outlines {
			made, given := yamlnode.Get(s.vars.made[o.node], name), yamlnode.Lookup(o.node.entry, "data", name)
			if !isItself(i, name) && (given != nil || made != nil && made.Value != values[i].Value) {
				return false
			}
		}
		return true
	})
	for i, o := range f.outlines {
		if sayings[i].secrets != nil {
			s.draft.Vars.RevealHints["node.vars."+name] = revealHint(sayings[i].secrets...)
		}
		if !isItself(i, name) {
			s.vars.made[o.node] = cmp.Or(s.vars.made[o.node], yamlnode.Map())
			yamlnode.Set(s.vars.made[o.node], values[i], name)
		}
	}
	return "node.vars." + name
}

// addSecret keeps a value among the encrypted variables, and returns its full name. from names what it was made from.
func (s *source) addSecret(name, value string, from []string) string {
	vars := &s.draft.Vars
	name = unused(notInName.ReplaceAllString(name, "_"), "_", func(name string) bool {
		held, taken := vars.Secret[name]
		return !taken || held == value
	})
	vars.Secret[name], vars.RevealHints[name] = value, revealHint(from...)
	return "secrets." + name
}

// secretFor returns the full name of the secret that holds an encrypted datum.
func (s *source) secretFor(d datum) string {
	if s.vars.secretNames[d.value] == "" {
		keys := d.keys
		if d.owner != nil {
			keys = append([]string{d.owner.Label()}, keys...)
		}
		s.vars.secretNames[d.value] = s.addSecret(strings.Join(keys, "_"), printed(d.value), s.encryptedIn(d.value))
	}
	return s.vars.secretNames[d.value]
}

// use makes a datum a variable.
func (s *source) use(d datum) {
	name, secret := s.encrypted[d.value]
	switch {
	case !secret:
		s.vars.used[d.value] = importer.VarValue(importer.Escape(printed(d.value)))
	case d.owner != nil:
		s.vars.used[d.value] = yamlnode.String(importer.Reference(s.secretFor(d)))
		s.draft.Vars.RevealHints["node.vars."+strings.Join(d.keys, ".")] = revealHint(name)
	default:
		s.vars.used[d.value] = nil
	}
}

// carryVars gives the draft the variables that are in use, in the order and with the comments of topf.yaml.
func (s *source) carryVars() {
	var left []string
	d := s.draft
	if d.Vars.Spelt = s.prune(yamlnode.Get(s.root, "data"), "data", &left); d.Vars.Spelt != nil {
		carry(s.root, "data", d.Spec, yamlnode.Map(), "vars")
	}
	for _, n := range s.nodes {
		vars := s.prune(yamlnode.Get(n.entry, "data"), "nodes.data", &left)
		for key, value := range yamlnode.Fields(s.vars.made[n]) {
			vars = cmp.Or(vars, yamlnode.Map())
			yamlnode.Set(vars, value, key.Value)
		}
		yamlnode.Set(n.Spelt, vars, "vars")
	}
	s.typeSecrets()
	if slices.Sort(left); len(left) > 0 {
		s.note(s.at(nil), "no patch of the spec refers to these, so they did not become variables: %s",
			strings.Join(slices.Compact(left), ", "))
	}
}

var loneVariable = regexp.MustCompile(`^\$\{\{ (?:secrets\.(\w+)|node\.vars\.([\w.-]+)) \}\}$`)

// typeSecrets leaves a secret a number only if some patch needs one. Without a key, any number stands in for it,
// which spoils a text such as an address with its prefix length.
func (s *source) typeSecrets() {
	vars := &s.draft.Vars
	if len(vars.Secret) == 0 {
		return
	}
	lone := map[*importer.Patch][][]string{}
	typed := map[string]bool{}
	for _, n := range s.nodes {
		for _, l := range n.listings {
			if _, known := lone[l.Patch]; !known {
				lone[l.Patch] = nil
				yamlnode.Each(yamlnode.List(mustRead(string(l.Plain))...), func(value *yamlnode.Node) {
					if match := loneVariable.FindStringSubmatch(value.Value); match != nil && value.Style == 0 {
						lone[l.Patch] = append(lone[l.Patch], match)
					}
				})
			}
			for _, match := range lone[l.Patch] {
				// A node's variable may stand for another, and that for a secret.
				for match != nil && match[2] != "" {
					match = loneVariable.FindStringSubmatch(
						yamlnode.Text(yamlnode.Get(n.Spelt, "vars"), strings.Split(match[2], ".")...))
				}
				if match != nil {
					typed[match[1]] = true
				}
			}
		}
	}
	for name := range vars.Secret {
		if !typed[name] {
			vars.AsText = append(vars.AsText, name)
		}
	}
}

// prune returns the part of data that is in use, or nil, and adds the names of the rest to left.
func (s *source) prune(data *yamlnode.Node, name string, left *[]string) *yamlnode.Node {
	if value, used := s.vars.used[data]; used {
		if value != nil {
			value.LineComment = data.LineComment
		}
		return value
	}
	if data != nil && !yamlnode.IsMap(data) {
		*left = append(*left, name)
	}
	var kept *yamlnode.Node
	for key, value := range yamlnode.Fields(data) {
		if value = s.prune(value, name+"."+key.Value, left); value != nil {
			kept = cmp.Or(kept, yamlnode.Map())
			carry(data, key.Value, kept, value, key.Value)
		}
	}
	return kept
}
