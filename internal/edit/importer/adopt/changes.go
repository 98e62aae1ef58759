package adopt

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const emptiesComment = "# These fields are empty on the node, and Talos reboots if they go. " +
	"Take this patch out when a reboot suits you.\n" +
	"# Until then it must stay the last patch, and it empties whatever the spec puts in these fields.\n"

// keepEmpties keeps fields such as "machine.env: {}". Only a JSON patch can write one.
func keepEmpties(d *importer.Draft, machines []*Machine) error {
	rendered, err := d.Configs()
	if err != nil {
		return err
	}
	for i, m := range machines {
		operations, err := addEmpties(m.raw, rendered[i])
		if err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
		if operations != "" {
			patch := &importer.Patch{Layer: importer.OneNode, Path: "patches/empty-fields.yaml"}
			patch.Plain = []byte(emptiesComment + operations)
			d.Nodes[i].Patches = append(d.Nodes[i].Patches, patch)
			d.Note("%s keeps fields that are empty on the nodes; take it out before you give them a value", patch.Path)
		}
	}
	return nil
}

// addEmpties returns a JSON patch with the empty fields of a node's config that a plan would miss in the rendered one.
func addEmpties(raw []byte, rendered importer.Config) (operations string, _ error) {
	live, err := importer.ParseConfig(raw)
	if err != nil {
		return "", err
	}
	for _, section := range []string{"cluster", "machine"} {
		for _, key := range slices.Sorted(slices.Values(yamlnode.Keys(yamlnode.Get(live.Main(), section)))) {
			value := yamlnode.Lookup(live.Main(), section, key)
			if yamlnode.IsScalar(value) || yamlnode.Lookup(rendered.Main(), section, key) != nil {
				continue
			}
			empty, spelling := yamlnode.Map(), "{}"
			if yamlnode.IsList(value) {
				empty, spelling = yamlnode.List(), "[]"
			}
			asItIs := digestWith(section, key, value)
			if digestWith(section, key, empty) == asItIs && digestWith(section, key, nil) != asItIs {
				operations += fmt.Sprintf("- {op: add, path: /%s/%s, value: %s}\n", section, key, spelling)
			}
		}
	}
	return operations, nil
}

// digestWith is equal for two values of a field, or its absence, exactly when a plan sees no change between them.
func digestWith(section, key string, value *yamlnode.Node) string {
	settings := yamlnode.Map()
	yamlnode.Put(settings, key, value)
	// One mapping of nodes that were just read can be written, and read again.
	text, _ := yamlnode.Write(yamlnode.At(settings, section))
	digest, _ := confdiff.Canonical(text)
	return digest
}

// noteChanges compares as a plan does, and lists whatever the first one will show after all.
func noteChanges(d *importer.Draft, machines []*Machine) error {
	_, rendered, err := d.Try()
	if err != nil {
		return err
	}
	for i, m := range machines {
		diff, err := confdiff.Talos(m.raw, rendered.Nodes[i].Files[0].Content, nil)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
		for _, change := range diff.Changes {
			d.Note("%s: a spec cannot say %s as the node has it, so the first plan changes it", m.Name, change.Path)
		}
	}
	return nil
}
