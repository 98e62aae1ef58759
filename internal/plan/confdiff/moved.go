package confdiff

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const mainDocument = "the main document"

// alike returns two configs in one form, so that they differ only where their effect does. That settings move between
// the main document and those of Talos 1.14 becomes one change.
func (diff *Diff) alike(before, after *Config) (_, _ *Config) {
	old, wanted, moved := talosdoc.Alike(before.documents, after.documents)
	if moved == nil {
		return before, after
	}
	diff.moved = moved
	var forth, back []string
	for _, kind := range moved {
		switch had, has := before.size(kind), after.size(kind); {
		case has < had:
			back = append(back, kind)
		case has > 0:
			forth = append(forth, kind)
		}
	}
	diff.addMove(forth, mainDocument, named(forth))
	diff.addMove(back, named(back), mainDocument)
	if slices.Contains(moved, talosdoc.ProxyKind) && after.documents.Text("cluster.proxy.disabled") != "true" {
		change := plan.NewChange("kube-proxy", "takes flags", "reads a ConfigMap")
		if !after.documents.Has(talosdoc.ProxyKind) {
			change.Before, change.After = change.After, change.Before
		}
		diff.SystemManifests = true
		diff.add(change)
	}
	return configOf(old), configOf(wanted)
}

// dropBlanks removes what machinery writes for the fields that have moved out of a block which stays.
func (diff *Diff) dropBlanks(main *tree) {
	for _, move := range talosdoc.Moves {
		if !slices.Contains(diff.moved, move.Kind()) {
			continue
		}
		_, keys := move.Field().Split()
		// The sections themselves stay.
		for ; len(keys) > 1; keys = keys[:len(keys)-1] {
			value := main.field(keys...)
			if value.isEmpty() || value.is(text) && value.value == "" || value.is(literal) && value.value == "null" {
				delete(main.field(keys[:len(keys)-1]...).fields, keys[len(keys)-1])
			}
		}
	}
}

// size counts the values in the documents of a kind.
func (c *Config) size(kind string) (values int) {
	for _, d := range c.documents.OfKind(kind) {
		values += yamlnode.Leaves(d.Node)
	}
	return values
}

func named(kinds []string) string {
	if len(kinds) > 3 {
		return "the documents of Talos 1.14"
	}
	return strings.Join(kinds, ", ")
}

func (diff *Diff) addMove(kinds []string, from, to string) {
	change := plan.NewChange("(settings that move)", from, to)
	if slices.Contains(kinds, talosdoc.APIServerKind) || slices.Contains(kinds, talosdoc.EncryptionKind) {
		change.Note = "restarts the API server"
	}
	if len(kinds) > 0 {
		diff.add(change)
	}
}

func (diff *Diff) add(change plan.Change) {
	diff.Changes = append(diff.Changes, change)
	diff.withoutInstallImage = append(diff.withoutInstallImage, change)
}
