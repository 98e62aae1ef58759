package machineconfig

import (
	"errors"
	"reflect"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// followForms keeps what the spec says from being lost with the form that its contract generates. Once patches have
// deleted that and brought the other, as for a setting that has no new home, the spec's values go there, under the
// patches' own. It runs after each patch, so that a later one can delete them again.
func (t *talosCluster) followForms(p *patching) []finding {
	if t.version.Minor < newkinds.Since {
		return nil
	}
	if p.isSet("machine.install") {
		p.dropIdleInstall()
	}
	var kinds []string
	for _, move := range talosdoc.Moves {
		kind := move.Kind()
		// The contract generates one form, and the patches have left only the other.
		hasNew := p.known.get(kind) != nil
		if hasNew == t.newForm || move.Old.RenderedFrom() == "" || slices.Contains(p.followed, kind) {
			continue
		}
		old := talosdoc.ReplacedBy(kind)
		generated := !t.newForm || slices.ContainsFunc(p.shared, ofKind(kind))
		if old != nil && generated && slices.ContainsFunc(old, p.isSet) == t.newForm {
			kinds, p.followed = append(kinds, kind), append(p.followed, kind)
		}
	}
	if kinds != nil && t.follow(p, kinds) != nil {
		return []finding{{field: "patches", message: "the spec's settings do not fit the patches of " + kinds[0]}}
	}
	return nil
}

func ofKind(kind string) func(config.Document) bool {
	return func(document config.Document) bool { return document.Kind() == kind }
}

func (p *patching) isSet(field talosdoc.Path) bool {
	_, keys := field.Split()
	value := talosdoc.Field(p.main, keys...)
	return value != nil && !reflect.ValueOf(value).IsZero()
}

func (t *talosCluster) follow(p *patching, kinds []string) error {
	// The choice of the CNI is part of the network's old block.
	moves := slices.DeleteFunc(slices.Clone(talosdoc.Moves), func(move talosdoc.Move) bool {
		if move.Old == talosdoc.CNI {
			return !t.newForm || !slices.Contains(kinds, talosdoc.NetworkKind)
		}
		return !slices.Contains(kinds, move.Kind()) || move.Old.RenderedFrom() == ""
	})
	settings, err := t.settingsAt(p.node, moves)
	if err != nil {
		return err
	}
	if t.newForm {
		main, err := underlay(p.main, settings, moves, func(move talosdoc.Move) talosdoc.Path { return move.Old })
		if err == nil {
			p.main, p.mainText = main.(*v1alpha1.Config), nil
		}
		return err
	}
	settings = settings.Raised(func(kind string) bool { return slices.Contains(kinds, kind) })
	for _, kind := range kinds {
		document := p.known.get(kind)
		filled, err := underlay(*document, settings, moves, func(move talosdoc.Move) talosdoc.Path { return move.New })
		if err != nil {
			return err
		}
		*document = filled
	}
	return nil
}

// settingsAt returns a main document that has only what the spec says of some fields.
func (t *talosCluster) settingsAt(node *clusters.Node, moves []talosdoc.Move) (talosdoc.Config, error) {
	all, err := t.generatedMain(node)
	if _, own := node.Labels[constants.LabelExcludeFromExternalLB]; !own {
		yamlnode.Delete(all.Node, "machine", "nodeLabels", constants.LabelExcludeFromExternalLB)
	}
	chosen := yamlnode.Map()
	for _, move := range moves {
		_, keys := move.Old.Split()
		yamlnode.Set(chosen, talosdoc.Given(yamlnode.Get(all.Node, keys...)), keys...)
	}
	return talosdoc.Config{{Node: chosen}}, err
}

// underlay returns a document with the settings that it does not have itself, at one end of each move.
func underlay(
	document config.Document, settings talosdoc.Config, moves []talosdoc.Move, end func(talosdoc.Move) talosdoc.Path,
) (config.Document, error) {
	written, err := talosdoc.Written(document)
	if err != nil {
		return nil, err
	}
	for _, move := range moves {
		if kind, keys := end(move).Split(); kind == written.Kind && len(keys) > 0 {
			own := talosdoc.Given(yamlnode.Get(written.Node, keys...))
			yamlnode.Set(written.Node, talosdoc.Over(own, settings.Get(end(move))), keys...)
		}
	}
	filled, mistakes := written.Decode()
	if filled == nil {
		return nil, errors.New(mistakes[0].Message)
	}
	return filled, nil
}

// dropIdleInstall removes the install document if it is still as it was generated for a node without an installDisk.
// Talos generates none then. Ours holds the image, in case a patch picks a disk.
func (p *patching) dropIdleInstall() {
	install := p.known.get(talosdoc.InstallKind)
	if p.node.InstallDisk == "" && install != nil && p.isShared(*install) {
		p.remove(*install)
	}
}
