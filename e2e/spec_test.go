package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"
)

func TestExamplesNeedNoKeys(t *testing.T) {
	t.Parallel()
	sh := newShell(t, t.TempDir())
	check(t, os.CopyFS(sh.dir, os.DirFS("../examples")))
	sh.ok(t, "validate", "--strict").wantText(t, "edge: valid", "homelab: valid")

	sh.git(t, "init", "--quiet")
	sh.commit(t, "Start")
	sh.ok(t, "diff", "--base", "HEAD")
	sh.write(t, "shared/talos.yaml",
		strings.Replace(sh.read(t, "shared/talos.yaml"), "max-pods: 150", "max-pods: 160", 1))
	sh.run(t, "diff", "--base", "HEAD").wantCode(t, 1).wantText(t, "max-pods", "160")
	sh.run(t, "render", "-o", "out").wantCode(t, 2).wantText(t, "secrets.yaml:1: cannot decrypt")
}

func TestSchema(t *testing.T) {
	t.Parallel()
	sh := newShell(t, "../examples")
	text := sh.ok(t, "schema").stdout
	if text != sh.read(t, "cluster.schema.json") {
		t.Error("stale: run gitopsctl schema > examples/cluster.schema.json")
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	check(t, err)
	compiler := jsonschema.NewCompiler()
	check(t, compiler.AddResource("cluster.schema.json", document))
	schema, err := compiler.Compile("cluster.schema.json")
	check(t, err)

	specs := map[string]bool{
		"cilium: null\ndefaults: {interfaces: [{mtu: '${{ vars.mtu }}'}], patches: [a.yaml, {a: b}, [{op: " +
			"add}]]}\nx-a: b": true,
		"defaults: {kublet: {}}": false, "nodes: [{role: master}]": false, "nodes: [{kubelet: []}]": false,
		"cilium: {values: [a]}": false,
	}
	for _, name := range []string{"shared/talos.yaml", "clusters/homelab/cluster.yaml", "clusters/edge/cluster.yaml"} {
		specs[sh.read(t, name)] = true
	}
	for spec, valid := range specs {
		var value any
		check(t, yaml.Unmarshal([]byte(spec), &value))
		if err := schema.Validate(value); (err == nil) != valid {
			t.Errorf("want valid to be %v, got %v for:\n%s", valid, err, spec)
		}
	}
}

func TestEveryFieldIsDocumented(t *testing.T) {
	t.Parallel()
	type object struct {
		Properties map[string]struct{ Description string }
	}
	var schema struct {
		object
		Definitions map[string]object `json:"$defs"`
	}
	sh := newShell(t, "..")
	check(t, json.Unmarshal([]byte(sh.ok(t, "schema").stdout), &schema))
	schema.Definitions["File"] = schema.object
	manual := sh.read(t, filepath.Join("docs", "spec.md"))
	for name, definition := range schema.Definitions {
		for key, property := range definition.Properties {
			if property.Description == "" ||
				(!strings.Contains(manual, "`"+key+"`") && !strings.Contains(manual, "."+key+"`")) {
				t.Errorf("%s of %s lacks a description, or a place in docs/spec.md", key, name)
			}
		}
	}
}
