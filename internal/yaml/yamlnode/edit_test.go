package yamlnode

import (
	"slices"
	"testing"
)

func TestGetTakesANullForAbsentAndLookupDoesNot(t *testing.T) {
	root := mustRead(t, "a: {none: null, list: [x, {k: y}], yes: true}")
	if Get(root, "a", "none") != nil || Lookup(root, "a", "none") == nil || Lookup(root, "a", "b", "c") != nil {
		t.Error("null and absent are mixed up")
	}
	if Text(root, "a", "none") != "" || Text(root, "a", "list") != "" || !True(root, "a", "yes") || Items(root) != nil {
		t.Error("a value of another shape was read")
	}
	if got := Scalars(Get(root, "a", "list")); !slices.Equal(got, []string{"x", "y"}) || Leaves(root) != 4 {
		t.Errorf("got %q, and %d leaves", got, Leaves(root))
	}
}

func TestEditsKeepOrderAndComments(t *testing.T) {
	root := mustRead(t, "# why\na: 1\nb: {}\nc:\n  d:\n    e: 1\nf:\n  g: 1\nkept: {}\n")
	Set(root, String("2"), "a")
	Set(root, nil, "a")
	Set(root, Bool(true), "b", "x", "z")
	Append(root, Items(List(String("i"))), "list")
	Append(root, nil, "nothing")
	Delete(root, "c", "d", "e")
	Delete(root, "kept", "absent")
	Put(Get(root, "f"), "g", nil)
	const want = "# why\na: \"2\"\nb:\n  x:\n    z: true\nf: {}\nkept: {}\nlist:\n  - i\n"
	if got := mustWrite(t, root); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestEqual(t *testing.T) {
	for other, want := range map[string]bool{
		"{b: ['1', 2], a: ~} # why": true, "{a: null, b: [2, 1]}": false, "{c: null, b: [1, 2]}": false,
		"{b: [1, 2]}": false,
	} {
		if Equal(mustRead(t, "{a: null, b: [1, 2]}"), mustRead(t, other)) != want {
			t.Errorf("%s: want %t", other, want)
		}
	}
}
