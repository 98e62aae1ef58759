package adopt

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// namingKeys hold names and URLs, in which a spec allows no encrypted variable.
var namingKeys = []string{"name", "hostname", "endpoint", "extraManifests", "manifests", "urls"}

// hideSecrets moves each value that a diff would mask to the encrypted variables, unless the spec renders it anyway.
func hideSecrets(d *importer.Draft, machines []*Machine) error {
	generated, err := d.Configs()
	if err != nil {
		return err
	}
	for i, m := range machines {
		normal, err := yamlnode.Write(m.Config...)
		if err != nil {
			return err
		}
		masked, err := confdiff.Secrets(normal)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
		// A secret of the cluster may also have been pasted into a file or a manifest.
		bundle := redact.New(d.ClusterSecrets()...)
		for _, document := range m.Config {
			base := generated[i].Find(importer.DocumentID(document))
			walk(document, base, yamlnode.Text(document, "kind"), "", func(hint, key string, n *yamlnode.Node) {
				secret := slices.Contains(masked, n.Value) || bundle.Holds(n.Value) ||
					slices.Contains(m.Encrypted, n.Value)
				switch {
				case !secret, slices.Contains(d.Vars.Public, n.Value):
				case slices.Contains(namingKeys, key), n.ShortTag() != "!!str" && !importer.Typed(n.Value):
					d.Vars.Whole = append(d.Vars.Whole, n.Value)
				default:
					d.Vars.Hide(hint, key, n.Value)
				}
			})
		}
	}
	return nil
}

// walk visits the scalars of n that base does not have in the same place, with a name for each.
func walk(n, base *yamlnode.Node, parent, key string, visit func(hint, key string, n *yamlnode.Node)) {
	if yamlnode.Equal(n, base) {
		return
	}
	if yamlnode.IsScalar(n) && n.Value != "" {
		visit(parent+"_"+key, key, n)
	}
	for _, item := range yamlnode.Items(n) {
		walk(item, nil, parent, key, visit)
	}
	for _, name := range yamlnode.Keys(n) {
		if identifies := key == "" && (name == "apiVersion" || name == "kind" || name == "name"); !identifies {
			owner := cmp.Or(yamlnode.Text(n, "name"), yamlnode.Text(n, "path"), yamlnode.Text(n, "mountPath"), key,
				parent)
			walk(yamlnode.Get(n, name), yamlnode.Get(base, name), owner, name, visit)
		}
	}
}
