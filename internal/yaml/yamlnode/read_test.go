package yamlnode

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"
)

func mustRead(t *testing.T, text string) *Node {
	t.Helper()
	values, err := Read([]byte(text))
	if err != nil || len(values) != 1 {
		t.Fatalf("read %d values, %v, from\n%.2000s", len(values), err, text)
	}
	return values[0]
}

func mustWrite(t *testing.T, documents ...*Node) string {
	t.Helper()
	text, err := Write(documents...)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEncodingsAndLineEndsReadAlike(t *testing.T) {
	const text = "# one\n# two\na: é # three\nb: |\n  x\n  y\nc: 1\n"
	wide := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, variant := range map[string]string{
		"plain": text, "BOM": "\ufeff" + text, "UTF-16": string(wide),
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "CR": strings.ReplaceAll(text, "\n", "\r"),
	} {
		root := mustRead(t, variant)
		if got := mustWrite(t, root); got != text || Key(root, "c").Line != 7 {
			t.Errorf("%s: c is on line %d of\n%s", name, Key(root, "c").Line, got)
		}
	}
}

func TestReadLeavesOutEmptyDocumentsAndParseKeepsAll(t *testing.T) {
	const text = "---\n---\na: &x 1 # why\nb: *x\n---\nnull\n"
	if got := mustWrite(t, mustRead(t, text)); got != "a: 1 # why\nb: 1 # why\n" {
		t.Errorf("Read gave\n%s", got)
	}
	documents, err := Parse([]byte(text))
	if err != nil || len(documents) != 3 || mustWrite(t, documents[1]) != "a: &x 1 # why\nb: *x\n" {
		t.Errorf("Parse gave %d documents, %v", len(documents), err)
	}
}

func TestErrorsHaveALineAndQuoteNoValue(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\nb: *MARKER":                "line 2: invalid YAML: unknown anchor",
		"a: 1\nb: \"MARKER":               "line 2: invalid YAML",
		"```yaml\na: MARKER\n```\n":       "Markdown",
		"a:\n\tb: MARKER":                 "not tabs",
		"a: 1\nb: MARKER\xe9\nc: 2":       "line 2: invalid YAML: invalid trailing UTF-8 octet; save the file as UTF-8",
		"a: 1\n\nb: MARKER\x00":           "line 3: invalid YAML: control characters are not allowed;",
		"a: {b: ${{ vars.MARKER }}}":      "put a variable in quotes",
		"a: 1\n<<<<<<< MARKER\nb: 2\n":    "merge conflict",
		"a: &MARKER\n  b: *MARKER":        "line 2: an alias refers to the value that holds it",
		"a: &a\n  <<: *a":                 "line 2: an alias refers to the value that holds it",
		"a: 1\n<<: MARKER":                "line 2: << takes a map",
		"a: 1\nb: !MARKER":                "line 2: YAML tags are not supported",
		"a: 1\nb: {{ MARKER }}":           "line 2: a key must be a single value",
		"a: MARKER\nb: 1\na: MARKER":      `line 3: duplicate key "a"; it is also on line 1`,
		"&k a: MARKER\n*k : MARKER":       `line 2: duplicate key "a"`,
		"<<:\n  a: MARKER\n  a: MARKER\n": `line 3: duplicate key "a"`,
	} {
		_, err := Reader{Strict: true}.Read([]byte(text))
		mistake, ok := errors.AsType[*Error](err)
		if !ok {
			t.Errorf("%q: got %v", text, err)
		} else if got := mistake.Error() + "; " + mistake.Hint; !strings.Contains(got, want) ||
			strings.Contains(got, "MARKER") {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestOnlyAStrictReaderRefusesDuplicatesAndTags(t *testing.T) {
	if got := Keys(mustRead(t, "a: !x 1\na: 2\n")); !slices.Equal(got, []string{"a", "a"}) {
		t.Errorf("the keys are %q", got)
	}
}

// chain returns a file in which each value is made from the one before.
func chain(first, next string, links int) string {
	text := "v0: &v0 " + first + "\n"
	for i := range links {
		text += fmt.Sprintf("v%d: &v%[1]d %s\n", i+1, strings.ReplaceAll(next, "*", fmt.Sprintf("*v%d", i)))
	}
	return text
}

func TestLimits(t *testing.T) {
	nested := func(levels int) string { return strings.Repeat("[", levels) + "x" + strings.Repeat("]", levels) }
	uses := func(value string, times int) string {
		return "a: &a " + value + "\nb: [" + strings.Repeat("*a,", times) + "]"
	}
	var wide strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&wide, "k%d: v,", i)
	}
	const large, deep = "limit of a million values or 64 MiB", "limit of 200 levels"
	for name, c := range map[string]struct{ text, want string }{
		"200 levels":           {nested(200), ""},
		"201 levels":           {nested(201), deep},
		"deep through aliases": {chain("x", "[*]", 201), deep},
		"list bomb":            {chain("[x]", "[*,*,*,*,*,*,*,*,*,*]", 30), "line 7: with its aliases expanded"},
		"63 MiB of text":       {uses(strings.Repeat("x", 1<<20), 63), ""},
		"65 MiB of text":       {uses(strings.Repeat("x", 1<<20), 65), large},
		"keys are no values":   {uses("{"+wide.String()+"}", 950), ""},
		"too many entries":     {uses("{"+wide.String()+"}", 1050), large},
		"merges that add none": {chain("{a: 1}", "{<<: [*,*]}", 300), ""},
		"merge bomb":           {chain("{"+wide.String()+"}", "{<<: ["+strings.Repeat("*,", 2000)+"]}", 1), large},
	} {
		_, err := Reader{Shared: true}.Read([]byte(c.text))
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestWhatIsWrittenOutDoesNotCountAsExpansion(t *testing.T) {
	text := String(strings.Repeat("x", MaxExpansion+1))
	small := &Node{Kind: yaml.ScalarNode, Anchor: "a"}
	aliased, err := Reader{}.Expand([]*Node{List(text, small, &Node{Kind: yaml.AliasNode, Alias: small})})
	if !aliased || err != nil {
		t.Errorf("got %v, %v", aliased, err)
	}
}

func TestABombIsRefusedBeforeItIsCopied(t *testing.T) {
	bomb := []byte(chain("[x]", "[*,*,*,*,*,*,*,*,*,*]", 9))
	if allocations := testing.AllocsPerRun(1, func() { _, _ = Read(bomb) }); allocations > 5000 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestAnAliasIsACopyAtItsOwnLine(t *testing.T) {
	root := mustRead(t, "a: &a {b: {c: 1}}\nd: *a\ne: {<<: *a}\n")
	Set(root, String("x"), "d", "b", "c")
	Set(root, String("y"), "e", "b", "c")
	if got := mustWrite(t, root); got != "a: {b: {c: 1}}\nd: {b: {c: x}}\ne: {b: {c: y}}\n" ||
		Get(root, "d").Line != 2 {
		t.Errorf("d is on line %d of\n%s", Get(root, "d").Line, got)
	}
}

func TestMergeKeysCanBeKept(t *testing.T) {
	file, err := Reader{KeepMergeKeys: true}.Read([]byte("a: &a {b: 1}\nc: {<<: *a}\n"))
	if err != nil || Text(file.Values()[0], "c", "<<", "b") != "1" {
		t.Errorf("got %v", err)
	}
}

func TestAnchorsCanBeKept(t *testing.T) {
	file, err := Reader{KeepAnchors: true}.Read([]byte("a: &name 1\nb: *name\n"))
	if b := Get(file.Values()[0], "b"); err != nil || b.Anchor != "name" || b.Line != 1 {
		t.Errorf("got %+v, %v", b, err)
	}
}

// generator writes random YAML that is thick with anchors, aliases and merge keys.
type generator struct {
	*rand.Rand
	anchors, maps []string
}

func (g *generator) pick(from ...string) string { return from[g.IntN(len(from))] }

func (g *generator) value(depth int) string {
	var text string
	kind := g.IntN(6)
	switch {
	case kind == 0 && len(g.anchors) > 0:
		return "*" + g.pick(g.anchors...) + " "
	case kind <= 1 || depth == 0:
		text = g.pick("1", "0x10", "1.5", "true", "null", "x", `"1"`, `"<<"`, `''`)
	case kind == 2:
		text = "[" + g.value(depth-1) + ", " + g.value(depth-1) + "]"
	default:
		text = g.mapping(depth)
	}
	name := fmt.Sprint("a", len(g.anchors))
	g.anchors = append(g.anchors, name)
	if text[0] == '{' {
		g.maps = append(g.maps, name)
	}
	return "&" + name + " " + text
}

func (g *generator) mapping(depth int) string {
	keys := []string{"a", "b", "c", "d", "<<"}
	var entries []string
	for _, i := range g.Perm(len(keys))[:g.IntN(len(keys)+1)] {
		if keys[i] != "<<" {
			entries = append(entries, keys[i]+": "+g.value(depth-1))
		} else if len(g.maps) > 0 {
			one, other := "*"+g.pick(g.maps...)+" ", "*"+g.pick(g.maps...)+" "
			entries = append(entries, "<<: "+g.pick(one, "["+one+", "+other+"]", "["+one+", {a: inline}]"))
		}
	}
	return "{" + strings.Join(entries, ", ") + "}"
}

func TestExpansionAgreesWithTheLibrary(t *testing.T) {
	merges := 0
	for seed := range uint64(1000) {
		g := generator{Rand: rand.New(rand.NewPCG(seed, 0))}
		text := "- " + g.value(3) + "\n- " + g.value(3) + "\n- " + g.value(3) + "\n"
		merges += strings.Count(text, "<<: ")
		root := mustRead(t, text)
		Each(root, func(n *Node) {
			if n.Alias != nil || n.Anchor != "" || isMergeKey(n) {
				t.Fatalf("seed %d: line %d is not expanded in\n%s", seed, n.Line, text)
			}
		})
		var got, want any
		if err := errors.Join(root.Decode(&got), yaml.Unmarshal([]byte(text), &want)); err != nil {
			t.Fatalf("seed %d: %v in\n%s", seed, err, text)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got %v, want %v from\n%s", seed, got, want, text)
		}
	}
	if merges < 1000 {
		t.Errorf("only %d merge keys were tried", merges)
	}
}

type testItem struct {
	On bool `yaml:"on"`
}

type testConfig struct {
	Version  int                 `yaml:"version"`
	Interval time.Duration       `yaml:"interval"`
	Items    []testItem          `yaml:"items"`
	Named    map[string]testItem `yaml:"named"`
	Next     *testItem           `yaml:"next"`
	testItem `yaml:",inline"`
}

func TestDecode(t *testing.T) {
	var got testConfig
	root, err := Decode([]byte("version: 1\ninterval: 2s\nitems: [&i {on: true}]\nnext: *i\non: true\n---\n"), &got)
	on := testItem{On: true}
	want := testConfig{Version: 1, Interval: 2 * time.Second, Items: []testItem{on}, Next: &on, testItem: on}
	if err != nil || !reflect.DeepEqual(got, want) || Key(root, "next").Line != 4 {
		t.Errorf("got %+v, %v", got, err)
	}
	if root, err := Decode([]byte("# nothing\n"), &got); root != nil || err != nil {
		t.Errorf("an empty file gave %v, %v", root, err)
	}
}

func TestDecodeReportsEveryMistakeAndFillsTheRest(t *testing.T) {
	const text = "token: MARKER\nversion: 2\ninterval: MARKER\nitems: [{on: MARKER}]\nnamed: {a: {of: 1}}\n" +
		"next: MARKER\n---\na: 1\n"
	const want = `line 1: unknown key "token"; line 3: expected a duration with a unit, such as 30s; ` +
		`line 4: expected true or false; line 5: unknown key "of"; line 6: expected a mapping; ` +
		`line 8: the file has more than one YAML document`
	var got testConfig
	_, err := Decode([]byte(text), &got)
	mistakes, _ := errors.AsType[Errors](err)
	if mistakes.Error() != want || mistakes[0].UnknownKey != "token" || got.Version != 2 {
		t.Errorf("got version %d and %v", got.Version, err)
	}
	if _, err := Decode([]byte("version: 1\nversion: 2\n"),
		&got); fmt.Sprint(err) != `line 2: duplicate key "version"` {
		t.Errorf("got %v", err)
	}
}

func TestNothingBetweenBracesIsWrittenAsNull(t *testing.T) {
	documents, err := Read([]byte("a: {b: , c: [{d: }]}\ne:\n"))
	if err != nil {
		t.Fatal(err)
	}
	if text, err := Write(documents...); err != nil || string(text) != "a: {b: null, c: [{d: null}]}\ne:\n" {
		t.Errorf("got %q, %v", text, err)
	}
}

// The library's parser and its scanner count lines differently, and name the start of the enclosing block first.
func TestSyntaxErrorsPointAtTheirOwnLine(t *testing.T) {
	for text, want := range map[string]int{
		"a:\n  b: 1\n  c: 2\n d: 3\ne: 4\n":             4,
		"a:\n  - b\n  - c\n - d\ne: 4\n":                4,
		"a:\n  b: 1\n  c: 2\n  - d\ne: 4\n":             4,
		"a:\n  b: 1\n  c: 2\n   d: 3\ne: 4\n":           4,
		"a:\n  b: 1\n  c: 2\n\td: 3\ne: 4\n":            4,
		"a:\n  b: 1\n  c: 2\n  d: e: f\ng: 4\n":         4,
		"x: 1\na:\n  - b: 1\n   c: 2\n":                 4,
		"a:\r\n  b: 1 # c\r\n  c: 2\r\n d: 3\r\n":       4,
		"x: 1\n---\n# c\na:\n  b:\n    c: 1\n   d: 2\n": 7,
		"a:\n  b: 1\n  c: 2\n  d\n  e: 4\nf: 5\n":       4,
		"a: 1\nb: 2\nc: 3\nd:4\n\n\ne: 5\n":             4,
		"a: 1\nb: 2\nc: 3\nd: \"e\nf: 5\ng: 6\n":        4,
		"a: 1\nb: 2\nc: 3\nd: [e, f\n\n\n":              4,
		"a: 1\nb: 2\nc: 3\nd: {e: f\ng: 5\nh: 6\n":      4,
		"]":                                 1,
		"a: 1\nb: 2\nc: 3\nd: [e,\n":        4,
		"a: [\n  b,\n  c,\n  \"d\" e,\n]\n": 4,
		"a: \"b\n  c\n  d\n  \\q\"\n":       4,
	} {
		_, err := Read([]byte(text))
		if mistake, ok := errors.AsType[*Error](err); !ok || mistake.Line != want {
			t.Errorf("%q: got %v, want line %d", text, err, want)
		}
	}
}
