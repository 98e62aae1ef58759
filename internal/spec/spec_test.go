package spec

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// recording returns a tree in which the value SECRET is one, and a decoder that writes down what it reports.
func recording(t *testing.T, text string, reports *strings.Builder) (*yamltree.Node, Decoder) {
	t.Helper()
	file, err := yamltree.Parse("", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	root := file.Documents[0]
	root.Walk(func(_ []string, n *yamltree.Node) { n.Secret = n.Value == "SECRET" })
	record := func(at *yamltree.Node, message, hint string) {
		fmt.Fprintf(reports, "%d: %s (%s)", at.Line, message, hint)
	}
	misplaced := func(at *yamltree.Node, path string) { record(at, "a secret in "+path, "") }
	return root, Decoder{Distribution: "talos", Invalid: record, Missing: record, Misplaced: misplaced}
}

const validNode = "name: a\naddress: b\nrole: worker\n"

func TestDecodeKeepsTextAsItWasTyped(t *testing.T) {
	var reports strings.Builder
	root, d := recording(t, validNode+`sysctls: {version: 1.10, mode: 0640, token: SECRET, gone: null}
secureBoot: yes
setHostname: off
interfaces: [{name: eth0, mtu: 0x10}]`, &reports)
	var got Node
	d.Decode(root, "node", &got)
	want := Node{Name: "a", Address: "b", Role: "worker", Settings: Settings{
		Sysctls:    map[string]string{"version": "1.10", "mode": "0640", "token": "SECRET"},
		SecureBoot: true, SetHostname: new(false), Interfaces: []Interface{{Name: "eth0", MTU: 16}},
	}}
	if !reflect.DeepEqual(got, want) || reports.Len() > 0 {
		t.Errorf("got %+v, and %s", got, &reports)
	}
}

func TestDecodeReportsEachMistakeOnce(t *testing.T) {
	for line, want := range map[string]string{
		"lables: {}":                `unknown key "lables" in node (did you mean "labels"?)`,
		"x-anchor: 1":               `unknown key "x-anchor" in node`,
		"state: gone":               `node.state cannot be "gone" (use present or paused or absent)`,
		"state: SECRET":             "a secret in node.state",
		"schematic: {a: [SECRET]}":  "a secret in node.schematic",
		"groups: a":                 "node.groups must be a list, not a single value",
		"groups: ${{ vars.a }}":     "(a variable is always a single value)",
		"groups: [a, null]":         "node.groups has an empty item",
		"secureBoot: maybe":         "node.secureBoot must be true or false",
		"ssh: {user: root}":         "node.ssh is for K3s, and this is a Talos cluster",
		"interfaces: [{mtu: 1500}]": "node.interfaces.name is required (The link's name, such as eth0.)",

		"interfaces: [{name: a, mtu: 4294967296}]": "node.interfaces.mtu must be a whole number",
	} {
		var reports strings.Builder
		root, d := recording(t, validNode+line, &reports)
		d.Decode(root, "node", &Node{})
		if got := reports.String(); !strings.Contains(got, want) || strings.Count(got, "4: ") != 1 {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestALayerIsCheckedForItsShapeAlone(t *testing.T) {
	var reports strings.Builder
	root, d := recording(t, "x-anchor: 1\nsync: {policy: '${{ vars.a }}'}\nnodes: [{}]\nvip: {addrss: a}", &reports)
	d.CheckLayer(root)
	if got := reports.String(); got != `4: unknown key "addrss" in vip (did you mean "address"?)` {
		t.Errorf("got %s", got)
	}
}

func TestEveryFieldHasADescription(t *testing.T) {
	var visit func(goType reflect.Type)
	visit = func(goType reflect.Type) {
		switch kind := goType.Kind(); {
		case goType == anyType:
		case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map:
			visit(goType.Elem())
		case kind == reflect.Struct:
			for _, f := range fieldsOf(goType) {
				if text := f.description(); !strings.HasSuffix(text, ".") || strings.Contains(text, "\n") {
					t.Errorf("%s.%s needs a comment for users, and has %q", goType.Name(), f.name, text)
				}
				visit(f.goType)
			}
		}
	}
	visit(reflect.TypeFor[File]())
}

func TestDescribe(t *testing.T) {
	for path, want := range map[string]string{
		"vip.interface":     "true The link that announces it. Required on Talos.",
		"kubelet.extraArgs": "true Flags, without their dashes.",
		"sysctls.vm.any":    "true Kernel parameters. Talos only.",
		"vip.addrss":        `false did you mean "address"?`,
		"sync.zzzzzzzzzz":   "false ",
	} {
		if text, ok := Describe(path); fmt.Sprint(ok, " ", text) != want {
			t.Errorf("%s: got %t %q", path, ok, text)
		}
	}
}

func TestSuggestListsTheWordsWhenNoneIsNear(t *testing.T) {
	if got := Suggest("zzzzzzzzzz", []string{"policy", "drift"}); got != `the nearest is "policy", of: drift, policy` {
		t.Errorf("got %s", got)
	}
}
