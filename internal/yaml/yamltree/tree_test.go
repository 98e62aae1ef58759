package yamltree

import (
	"encoding/json"
	"fmt"
	"testing"
)

func parse(t *testing.T, name, text string) *Node {
	t.Helper()
	file, err := Parse(name, []byte(text))
	if err != nil || len(file.Documents) != 1 {
		t.Fatalf("got %d documents, %v, from %q", len(file.Documents), err, text)
	}
	return file.Documents[0]
}

func asJSON(n *Node, keepNulls bool) string {
	text, _ := json.Marshal(n.JSON(keepNulls))
	return string(text)
}

func TestAValueIsAtTheLineOfItsKeyOrItsAlias(t *testing.T) {
	root := parse(t, "f", "a: &a\n  b:\n    - x\nc:\n  - *a\nd:\n  <<: *a\n")
	for path, want := range map[string]int{"a": 1, "a.b": 2, "a.b.0": 3, "c.0": 5, "c.0.b": 2, "d": 6, "d.b": 2} {
		if n, rest := root.Find(path); rest != "" || n.File != "f" || n.Line != want {
			t.Errorf("%s is at %s:%d, want line %d", path, n.File, n.Line, want)
		}
	}
}

func TestAliasesShareTheirNodesAndCountInFull(t *testing.T) {
	aliased := parse(t, "", "a: &a {b: [x, '${{ y }}']}\nc: *a\n")
	written := parse(t, "", "a: {b: [x, '${{ y }}']}\nc: {b: [x, '${{ y }}']}\n")
	if aliased.Near("a.b") != aliased.Near("c.b") {
		t.Error("the alias is a copy")
	}
	if aliased.Size != written.Size || !aliased.Get("c").Templated {
		t.Errorf("the size is %d, want %d; the alias is %+v", aliased.Size, written.Size, aliased.Get("c"))
	}
}

func TestParseIsStrict(t *testing.T) {
	if _, err := Parse("", []byte("a: 1\na: 2\n")); fmt.Sprint(err) != `line 2: duplicate key "a"` {
		t.Errorf("got %v", err)
	}
}

func TestMerge(t *testing.T) {
	for want, layers := range map[string][]string{
		`{"a":{"b":1,"c":3,"d":4}}`: {"a: {b: 1, c: 2}", "a: {c: 3, d: 4}"},
		`{"a":[3]}`:                 {"a: [1, 2]", "a: [3]"},
		`{"b":2}`:                   {"{a: 1, b: 2}", "a: null"},
		`{"a":{"c":2}}`:             {"a: {b: 1}", "a: null", "a: {c: 2}"},
	} {
		var forwards, backwards *Node
		for i := range layers {
			forwards = Merge(forwards, parse(t, "", layers[i]))
		}
		// The upper layers merged first must hide just as much.
		for _, layer := range layers[1:] {
			backwards = Merge(backwards, parse(t, "", layer))
		}
		backwards = Merge(parse(t, "", layers[0]), backwards)
		if asJSON(forwards, true) != want || asJSON(backwards, true) != want {
			t.Errorf("%q: got %s and %s, want %s", layers, asJSON(forwards, true), asJSON(backwards, true), want)
		}
	}
}

func TestMergeRemembersWhatItReplacedAndChangesNoLayer(t *testing.T) {
	base, over := parse(t, "base", "a: 1"), parse(t, "over", "a: 2")
	a := Merge(base, over).Get("a")
	if a.File != "over" || a.Replaces != base.Get("a") || a.Original() != over.Get("a") {
		t.Errorf("got %+v", a)
	}
	if base.Get("a").Text() != "1" || over.Get("a").Replaces != nil {
		t.Error("a layer has changed")
	}
}

func TestAnAccumulatingListAppends(t *testing.T) {
	over := parse(t, "", "[2]")
	over.Accumulates = true
	if got := asJSON(Merge(parse(t, "", "[1]"), over), false); got != "[1,2]" {
		t.Errorf("got %s", got)
	}
}

func TestFind(t *testing.T) {
	root := parse(t, "", "nodes: [{name: a.b, labels: {example.com/c: v}}]")
	for path, want := range map[string]string{
		"nodes.a.b.labels.example.com/c": "v|", "nodes.0.name": "a.b|", "nodes.a.b.taints.x": "|taints.x",
		"nodesx": "|nodesx",
	} {
		if n, rest := root.Find(path); n.Text()+"|"+rest != want {
			t.Errorf("%s: got %q and %q", path, n.Text(), rest)
		}
	}
}

func TestScalarsKeepTheirTypeAndSpelling(t *testing.T) {
	const text = "a: 1.10\nb: 0x10\nc: \"1\"\nd: true\ne: .inf\nf: null\n\"null\": x\n"
	root := parse(t, "", text)
	if got, err := Encode(root); err != nil || string(got) != text {
		t.Errorf("got %v and\n%s", err, got)
	}
	if got := asJSON(root, false); got != `{"a":1.1,"b":16,"c":"1","d":true,"e":".inf","null":"x"}` {
		t.Errorf("got %s", got)
	}
}

func TestLiteralHoldsNoVariable(t *testing.T) {
	root := parse(t, "", "'${{ k }}': ['${{ v }}']")
	literal := root.Literal()
	if e := literal.Entries[0]; literal.Templated || e.Templated || e.Value.Items[0].Templated {
		t.Errorf("got %+v", e)
	}
	if e := root.Entries[0]; !e.Templated || !e.Value.Items[0].Templated {
		t.Errorf("the original is now %+v", e)
	}
}
