package talhelper

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/joho/godotenv"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// env holds talenv's variables. They never reach the process's environment, nor come from it.
type env struct {
	values    map[string]string
	encrypted map[string]bool
	// files maps each variable to the file that gave its value.
	files map[string]string
	// locked are the variables of a file that no key opens.
	locked map[string]error
	// versions maps a variable that holds a version to how the spec spells that.
	versions map[string]string
	used     map[string]bool
	// typed are the variables that stand for a number or a boolean.
	typed map[string]bool
	// sealed is the last encrypted file.
	sealed *importer.File
}

var documentMarker = regexp.MustCompile(`(?m)^(---[^\r\n]*|\.\.\.\s*$)`)

// readEnv reads the variable files; a later one overrides an earlier.
func (s *source) readEnv() error {
	s.env = &env{
		values: map[string]string{}, encrypted: map[string]bool{}, locked: map[string]error{},
		versions: map[string]string{}, used: map[string]bool{}, typed: map[string]bool{},
		files: map[string]string{},
	}
	paths := s.options.EnvFiles
	if len(paths) == 0 {
		paths = s.existing("talenv")
	}
	for _, path := range paths {
		file, err := s.Open(path)
		if file == nil {
			return err
		}
		if err := s.env.add(path, file, err); err != nil {
			return err
		}
	}
	for _, name := range s.options.Reveal {
		if _, ok := s.env.values[name]; !ok && s.env.locked[name] == nil {
			return fmt.Errorf("--reveal %s: no such variable in %s", name, strings.Join(paths, ", "))
		}
		delete(s.env.encrypted, name)
		s.draft.Vars.Public = append(s.draft.Vars.Public, s.env.values[name])
	}
	s.draft.Vars.Secret, s.draft.Vars.RevealHints = map[string]string{}, map[string]string{}
	for name := range s.env.encrypted {
		s.draft.Vars.Secret[name], s.draft.Vars.RevealHints[name] = s.env.values[name], revealHint(name)
	}
	return nil
}

func revealHint(name string) string {
	return "pass --reveal " + name + " to write its value unencrypted"
}

// existing returns the files beside the talconfig that talhelper looks for under a name, in its order.
func (s *source) existing(name string) []string {
	var paths []string
	for _, extension := range []string{".yaml", ".sops.yaml", ".yml", ".sops.yml"} {
		if _, err := os.Stat(s.path(name + extension)); err == nil {
			paths = append(paths, s.path(name+extension))
		}
	}
	return paths
}

func (e *env) add(path string, file *importer.File, decryptErr error) error {
	documents, _ := yamlnode.Read(file.Sealed)
	stored := yamlnode.Map()
	if len(documents) > 0 {
		stored = documents[0]
	}
	if decryptErr != nil {
		for _, name := range yamlnode.Keys(stored) {
			e.locked[name] = decryptErr
			delete(e.values, name)
		}
		delete(e.locked, "sops")
		return nil
	}
	// talhelper reads these files as dotenv, whatever their name says.
	values, err := godotenv.UnmarshalBytes(documentMarker.ReplaceAll(yamlnode.UTF8(file.Plain), nil))
	if err != nil {
		return fmt.Errorf("%s: every line must be NAME: VALUE, with the value on that line", path)
	}
	for name, value := range values {
		e.values[name], e.files[name] = value, path
		delete(e.locked, name)
		delete(e.encrypted, name)
		// SOPS may be set to encrypt some keys only.
		if file.Secret && yamlnode.Text(stored, name) != value {
			e.encrypted[name] = true
		}
	}
	if file.Secret {
		e.sealed = file
	}
	return nil
}

// tieToVersion has a variable that gives a version field stand for that field everywhere, and returns its name.
func (e *env) tieToVersion(text, field string) string {
	x := e.expand(text)
	if len(x.names) != 1 || len(x.secrets) > 0 {
		return ""
	}
	name := x.names[0]
	if whole := strings.TrimPrefix(x.value, "v") == strings.TrimPrefix(e.values[name], "v"); !whole {
		return ""
	}
	e.versions[name] = e.values[name]
	if strings.HasPrefix(e.values[name], "v") {
		e.versions[name] = importer.Reference(field)
	}
	return name
}

// expansion is a text with its variables replaced.
type expansion struct {
	value string
	// spelt is the same text with the spec's variables.
	spelt                 string
	names, secrets, unset []string
	// inlined is true if the spec's variables cannot express it.
	inlined bool
}

// variable matches $$, $NAME, ${NAME} and ${NAME:-word} with the shell's other operators.
var variable = regexp.MustCompile(`\$(?:(\$)|([\pL\pN_]+)|\{([\pL\pN_]+)(?:(:?)([-=+])([^}\n]*))?\})`)

// expand replaces variables as envsubst does. Those that are not set stay as they are.
func (e *env) expand(text string) expansion {
	var x expansion
	literal := ""
	for {
		at := variable.FindStringIndex(text)
		if at == nil {
			break
		}
		match := variable.FindStringSubmatch(text[at[0]:at[1]])
		literal, text = literal+text[:at[0]], text[at[1]:]
		name, colon, operator := match[2]+match[3], match[4] != "", match[5]
		value, set := e.values[name]
		present := set && (!colon || value != "")
		switch {
		case match[1] != "":
			literal += "$"
		case name == "_":
			literal += match[0]
		case !set && (operator == "" || e.locked[name] != nil):
			x.unset = append(x.unset, name)
			literal += match[0]
		case operator == "+" && !present:
		case operator == "+", operator != "" && !present:
			text = match[6] + text
		default:
			x.inlined = x.inlined || strings.HasSuffix(literal, "$")
			x.value += literal + value
			x.spelt += importer.Escape(literal) + e.use(name, &x)
			literal = ""
		}
	}
	x.value += literal + text
	x.spelt += importer.Escape(literal + text)
	return x
}

// use records a variable, and returns how the spec refers to it.
func (e *env) use(name string, x *expansion) string {
	e.used[name] = true
	x.names = append(x.names, name)
	switch {
	case e.encrypted[name]:
		x.secrets = append(x.secrets, name)
		return importer.Reference("secrets." + name)
	case e.versions[name] != "":
		return e.versions[name]
	default:
		return importer.Reference("vars." + name)
	}
}

// resolve replaces the variables of a scalar, in place. talhelper replaces them in the text of a file,
// so an unquoted value is read as YAML afterwards, and a double-quoted one for its escapes.
func (e *env) resolve(n *yamlnode.Node) expansion {
	x := e.expand(n.Value)
	if x.value == n.Value {
		return x
	}
	n.Value, n.Tag = x.value, "!!str"
	if len(x.names) > 0 && n.Style == yaml.DoubleQuotedStyle {
		if unescaped, err := strconv.Unquote(`"` + x.value + `"`); err == nil && unescaped != x.value &&
			slices.ContainsFunc(x.names, func(name string) bool { return strings.Contains(e.values[name], `\`) }) {
			n.Value, x.inlined = unescaped, true
		}
	}
	parsed, err := yamlnode.Read([]byte(x.value))
	if n.Style != 0 || err != nil || len(parsed) != 1 || parsed[0].ShortTag() == "!!str" && parsed[0].Value == x.value {
		return x
	}
	yamlnode.Each(parsed[0], func(part *yamlnode.Node) { part.Line = n.Line })
	read := parsed[0]
	n.Kind, n.Tag, n.Value, n.Style, n.Content = read.Kind, read.Tag, read.Value, read.Style, read.Content
	if len(x.names) == 1 && e.values[x.names[0]] == x.value && importer.Typed(x.value) {
		e.typed[x.names[0]] = true
	} else {
		x.inlined = true
	}
	return x
}

// carryVars gives the draft the variables that are in use.
func (s *source) carryVars() {
	e, vars := s.env, &s.draft.Vars
	vars.Plain = map[string]string{}
	for name := range e.used {
		if !e.encrypted[name] && e.versions[name] == "" {
			vars.Plain[name] = e.values[name]
		}
	}
	needed := slices.ContainsFunc(slices.Collect(maps.Keys(e.encrypted)), func(name string) bool {
		return e.used[name]
	})
	var unused []string
	for name := range e.values {
		if !e.used[name] && (!e.encrypted[name] || !needed) {
			unused = append(unused, name)
			delete(vars.Secret, name)
		}
	}
	if unused = slices.AppendSeq(unused, maps.Keys(e.locked)); len(unused) > 0 {
		slices.Sort(unused)
		s.draft.Note("nothing uses these variables, so they were left out: %s", strings.Join(unused, ", "))
	}
	if e.sealed != nil && e.sealedHolds(vars.Secret) {
		vars.File.Sealed = e.sealed.Sealed
	}
}

// sealedHolds reports whether the user's encrypted file, read as YAML, gives exactly these variables.
func (e *env) sealedHolds(values map[string]string) bool {
	documents, err := yamlnode.Read(e.sealed.Plain)
	if err != nil || len(documents) != 1 || len(yamlnode.Keys(documents[0])) != len(values) {
		return false
	}
	for name, value := range values {
		n := yamlnode.Get(documents[0], name)
		if n == nil || n.Value != value || e.typed[name] && n.ShortTag() == "!!str" {
			return false
		}
	}
	return true
}
