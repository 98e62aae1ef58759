package talos

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Under the older contracts an API server also reads Secrets that were stored without encryption. Contract v1.14 leaves
// that fallback out, and one such Secret then keeps an API server from getting ready. Nothing in a spec tells a new
// cluster from a moved one, so the control planes' own configs do.

// keepPlainSecrets gives every control plane the fallback while any of them has it, unless its patches say what it has.
func (o *observation) keepPlainSecrets() error {
	if !slices.ContainsFunc(o.readings, func(r *reading) bool {
		return r.state.Presence == driver.Configured && r.controlPlane() && r.stored.active.readsPlainSecrets()
	}) {
		return nil
	}
	for _, r := range o.readings {
		if r.wanted.readsPlainSecrets() || patchesEncryption(r.Node) {
			continue
		}
		kept, err := r.wanted.withPlainSecrets()
		if err != nil {
			return fmt.Errorf("config of %s: %w", r.Name, err)
		}
		r.want(kept)
	}
	return nil
}

func coversSecrets(resource string) bool {
	return resource == "secrets" || resource == "*." || resource == "*.*"
}

// readsPlainSecrets is also true without any provider for them, since they are then stored as they are.
func (c *config) readsPlainSecrets() bool {
	keys := slices.DeleteFunc(c.documents.StorageKeys(), func(key talosdoc.StorageKey) bool {
		return !coversSecrets(key.Resource)
	})
	return len(keys) == 0 ||
		slices.ContainsFunc(keys, func(key talosdoc.StorageKey) bool { return key.Provider == talosdoc.Plain })
}

func patchesEncryption(node clusters.Node) bool {
	return slices.ContainsFunc(node.Patches, func(patch clusters.Patch) bool {
		// Rendering has reported a patch that cannot be read.
		documents, _ := talosdoc.Parse(patch.YAML)
		return documents.Has(talosdoc.EncryptionKind)
	})
}

// withPlainSecrets puts the fallback last, where it only reads.
func (c *config) withPlainSecrets() (*config, error) {
	const path = talosdoc.EncryptionKind + ".config.resources"
	entries := yamlnode.Clone(c.get(path))
	for _, entry := range yamlnode.Items(entries) {
		if slices.ContainsFunc(yamlnode.Texts(entry, "resources"), coversSecrets) {
			yamlnode.Append(entry, []*yaml.Node{yamlnode.At(yamlnode.Map(), talosdoc.Plain)}, "providers")
			break
		}
	}
	return configWith(c.documents.With(path, entries))
}
