package importer

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// minSecretLength is the length from which a secret is looked for inside other text.
// Shorter ones match by chance.
const minSecretLength = 6

// Vars holds a draft's variables. A draft is worked on with their values; they are put back in on writing.
type Vars struct {
	Plain  map[string]string
	Secret map[string]string
	// AsText names the secrets that are written as text even if they are [Typed].
	AsText []string
	// Spelt takes the place of Plain for variables that nest or have comments. It is written as it is.
	Spelt *yamlnode.Node
	// RevealHints says, for each secret that the user can have written unencrypted, how to ask for that.
	// A node's variable that stands for a secret is listed by its full name.
	RevealHints map[string]string
	// File says how Secret is stored. Its Plain is filled on writing.
	File File
	// Public is what the user kept unencrypted. A value that stands in it cannot be given away.
	Public []string

	// Whole holds secrets that stand where the spec allows no variable. A patch with one is encrypted whole.
	Whole []string

	spellings map[string][]spelling
}

// spelling is how to write a value with variables: under one key, or under any if key is empty.
type spelling struct{ key, text string }

// Spell has value written as text wherever it stands under key, or under any key if key is empty.
func (v *Vars) Spell(key, value, text string) {
	if v.spellings == nil {
		v.spellings = map[string][]spelling{}
	}
	v.spellings[value] = append(v.spellings[value], spelling{key, text})
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

// Hide moves the value of a key to the encrypted variables, under a name made from hint.
func (v *Vars) Hide(hint, key, value string) {
	if v.Secret == nil {
		v.Secret = map[string]string{}
	}
	for _, name := range slices.Sorted(maps.Keys(v.Secret)) {
		if v.Secret[name] == value {
			v.Spell(key, value, Reference("secrets."+name))
			return
		}
	}
	base := strings.Trim(notInName.ReplaceAllString(hint, "_"), "_")
	name := base
	for i := 2; v.Secret[name] != ""; i++ {
		name = fmt.Sprintf("%s_%d", base, i)
	}
	v.Secret[name] = value
	v.File.Sealed = nil
	v.Spell(key, value, Reference("secrets."+name))
}

// Reference returns the text that stands for a variable.
func Reference(name string) string { return "${{ " + name + " }}" }

var secretReference = regexp.MustCompile(`secrets\.(\w+)|node\.vars\.[\w.-]+`)

// blame adds to a problem the encrypted variables that its line uses, and how to get past them.
func (v *Vars) blame(problem *clusters.Problem, line string) {
	var references, hints []string
	for _, match := range secretReference.FindAllStringSubmatch(line, -1) {
		if hint := v.RevealHints[cmp.Or(match[1], match[0])]; hint != "" || match[1] != "" {
			references = append(references, match[0])
			if hint != "" && !slices.Contains(hints, hint) {
				hints = append(hints, hint)
			}
		}
	}
	if references != nil {
		problem.Message += ": " + strings.Join(references, ", ")
		problem.Hint = cmp.Or(strings.Join(hints, "; "), problem.Hint)
	}
}

// Escape keeps text from being read as a variable.
func Escape(text string) string { return strings.ReplaceAll(text, "${{", "$${{") }

// Images are pinned by their tag; these are the ones whose tag is a version of the spec.
var (
	talosImage      = regexp.MustCompile(`/[\w./-]*(?:installer|talos)[\w./-]*:(v\d[\w.-]*@?)`)
	kubernetesImage = regexp.MustCompile(
		`/(?:kubelet|kubectl|kube-(?:apiserver|controller-manager|scheduler|proxy))[\w-]*:(v\d+\.\d+\.\d+@?)`)
)

// FollowVersions has the images in text that carry the spec's Talos or Kubernetes version refer to its fields.
// An image with a digest is left alone: its tag decides nothing.
func (d *Draft) FollowVersions(text string) string {
	for section, image := range map[string]*regexp.Regexp{"talos": talosImage, "kubernetes": kubernetesImage} {
		version := yamlnode.Text(d.Spec, section, "version")
		text = image.ReplaceAllStringFunc(text, func(match string) string {
			if name, ok := strings.CutSuffix(match, ":"+version); ok {
				return name + ":" + Reference(section+".version")
			}
			return match
		})
	}
	return text
}

// FollowSharedVersions is FollowVersions for a text that any node may get, whatever its own version.
func (d *Draft) FollowSharedVersions(text string) string {
	return d.seenBy(d.Nodes).FollowVersions(text)
}

// spell returns a copy of n as the spec says it: with variables in place of their values.
func (d *Draft) spell(n *yamlnode.Node) *yamlnode.Node {
	n = yamlnode.Clone(n)
	yamlnode.Walk(n, func(key string, n *yamlnode.Node) {
		n.Anchor = ""
		if yamlnode.IsScalar(n) {
			Respell(n, d.FollowVersions(d.Vars.spell(key, n.Value)))
		}
	})
	Unflow(n)
	return n
}

func (v *Vars) spell(key, value string) string {
	for _, s := range v.spellings[value] {
		if s.key == "" || strings.EqualFold(s.key, key) {
			return s.text
		}
	}
	// A secret also ends up inside longer values, such as a CEL expression made from a selector.
	pairs := []string{"${{", Escape("${{")}
	for _, name := range v.secretsByLength() {
		pairs = append(pairs, v.Secret[name], Reference("secrets."+name))
	}
	return strings.NewReplacer(pairs...).Replace(value)
}

// secretsByLength names the secrets that are long enough to look for, longest first.
func (v *Vars) secretsByLength() []string {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(v.Secret)), func(name string) bool {
		return !v.recognisable(v.Secret[name])
	})
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(len(v.Secret[b])-len(v.Secret[a]), cmp.Compare(a, b))
	})
	return names
}

// recognisable reports whether finding secret in a text means that it has leaked there.
func (v *Vars) recognisable(secret string) bool {
	return len(secret) >= minSecretLength && !v.IsPublic(secret)
}

// IsPublic reports whether a text stands in what the user kept unencrypted.
func (v *Vars) IsPublic(text string) bool {
	return slices.ContainsFunc(v.Public, func(public string) bool { return strings.Contains(public, text) })
}

// Holds reports whether text contains the value of an encrypted variable.
func (v *Vars) Holds(text string) bool {
	return slices.ContainsFunc(v.secretsByLength(), func(name string) bool {
		return strings.Contains(text, v.Secret[name])
	})
}

// Respell gives a scalar new text, with variables, that yields the same value of the same type.
func Respell(n *yamlnode.Node, text string) {
	if text == n.Value {
		return
	}
	switch {
	case n.ShortTag() != "!!str", strings.Contains(n.Value, "\n") && !strings.Contains(text, "\n"):
		n.Style = 0
	case Typed(n.Value):
		n.Style = yaml.DoubleQuotedStyle
	}
	n.Tag, n.Value = "!!str", text
}

// Unflow writes the collections around an unquoted variable as blocks.
// Between brackets it would have to be quoted, and a quoted number is a string.
func Unflow(n *yamlnode.Node) (holdsVariable bool) {
	holdsVariable = yamlnode.IsScalar(n) && n.Style == 0 && strings.Contains(n.Value, "${{")
	for _, child := range n.Content {
		holdsVariable = Unflow(child) || holdsVariable
	}
	if holdsVariable {
		n.Style &^= yaml.FlowStyle
	}
	return holdsVariable
}

func varsNode(vars map[string]string) *yamlnode.Node {
	n := yamlnode.Map()
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		yamlnode.Set(n, VarValue(vars[name]), name)
	}
	return n
}

// VarValue returns a variable's value as it is written: as text, unless it is [Typed].
func VarValue(text string) *yamlnode.Node {
	value := yamlnode.String(text)
	if Typed(text) {
		value.Tag = ""
	}
	return value
}

var typed = regexp.MustCompile(`^(true|false|0|-?[1-9][0-9]{0,14})$`)

// Typed reports whether a variable with this value is written as a number or a boolean, and can stand for one.
func Typed(value string) bool { return typed.MatchString(value) }
