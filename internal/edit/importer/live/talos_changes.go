package live

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
)

// changes compares as a plan does, and returns what the first one would show for each machine.
func changes(d *importer.Draft, machines []*machine) ([][]plan.Change, error) {
	_, rendered, err := d.Try()
	if err != nil {
		return nil, err
	}
	all := make([][]plan.Change, len(machines))
	for i, m := range machines {
		diff, err := confdiff.Talos(m.raw, rendered.Nodes[i].Files[0].Content, nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
		all[i] = diff.Changes
	}
	return all, nil
}

const emptiesComment = `# These fields are empty on the node, and Talos reboots if they go. Take this patch out when a reboot suits you.
# Until then it must stay the last patch, and it empties whatever the spec puts in these fields.
`

// keepEmpties keeps fields such as "machine.env: {}". Only a JSON patch can write one.
func keepEmpties(d *importer.Draft, machines []*machine) error {
	all, err := changes(d, machines)
	for i, changes := range all {
		text := emptiesComment
		for _, change := range changes {
			if slices.Contains([]string{"{}", "[]"}, change.Before) && change.After == "" && strings.Count(change.Path, ".") == 1 {
				pointer := "/" + strings.Replace(change.Path, ".", "/", 1)
				text += fmt.Sprintf("- {op: add, path: %s, value: %s}\n", pointer, change.Before)
			}
		}
		if text != emptiesComment {
			patch := &importer.Patch{Layer: importer.OneNode, Path: "patches/empty-fields.yaml", File: importer.File{Plain: []byte(text)}}
			d.Nodes[i].Patches = append(d.Nodes[i].Patches, patch)
			d.Note("%s keeps fields that are empty on the nodes; take it out before you give them a value", patch.Path)
		}
	}
	return err
}

// noteChanges lists whatever the first plan will show after all.
func noteChanges(d *importer.Draft, machines []*machine) error {
	all, err := changes(d, machines)
	for i, changes := range all {
		for _, change := range changes {
			d.Note("%s: a spec cannot say %s as the node has it, so the first plan changes it", machines[i].name, change.Path)
		}
	}
	return err
}
