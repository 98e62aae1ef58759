package importer

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// ChooseContract picks the contract that needs the least patching, of those that every node's Talos knows.
// Of equals it takes the newest.
func (d *Draft) ChooseContract(wanted []Config) error {
	newest := version.NewestContract
	for i := range d.Nodes {
		running, err := version.Parse(yamlnode.Text(d.seenBy(d.Nodes[i:i+1]).Spec, "talos", "version"))
		if err != nil {
			return err
		}
		newest = min(newest, running.Minor)
	}
	var best *yamlnode.Node
	var least int
	var failure error
	for minor := max(version.OldestContract, newest); minor >= version.OldestContract; minor-- {
		contract := yamlnode.String(fmt.Sprintf("v1.%d", minor))
		yamlnode.Set(d.Spec, contract, "talos", "contract")
		edits, err := (&fitting{Draft: d, wanted: wanted}).remaining()
		if distance := measure(slices.Concat(edits...)).size; err != nil {
			failure = cmp.Or(failure, err)
		} else if best == nil || distance < least {
			best, least = contract, distance
		}
	}
	if best == nil {
		return failure
	}
	yamlnode.Set(d.Spec, best, "talos", "contract")
	return nil
}
