package addons

import (
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// inventories is the add-ons' part of the record, by manifest. An object is entered before it
// is applied, and the digest once all are ready, so a killed run loses nothing.
type inventories map[string]kube.Inventory

// Cilium's entries have no objects. No manifest's name has a slash.
const (
	ciliumEntry  = "cilium/release"
	restartEntry = "cilium/restart"
)

// What may stand in place of a digest.
const (
	// begun is work that a later run has to finish.
	begun = "begun"
	// handsOff is a manifest with "sync: bootstrap" that has been installed.
	handsOff = "bootstrap"
)

func updateInventories(ctx context.Context, k *kube.Client, change func(inventories)) error {
	return k.UpdateRecord(ctx, func(record *kube.Record) error {
		change(record.Manifests)
		return nil
	})
}

func (all inventories) setDigest(name, digest string) {
	inventory := all[name]
	inventory.Digest = digest
	all[name] = inventory
}

// enter adds objects to a manifest's inventory.
func (all inventories) enter(name string, refs []kube.Object) {
	inventory := all[name]
	known := setOf(inventory.Objects)
	for _, ref := range refs {
		if !known[ref] {
			known[ref] = true
			inventory.Objects = append(inventory.Objects, ref)
		}
	}
	all[name] = inventory
}

// forget takes objects out of every inventory but one, which may be "". An inventory that has
// lost all of its objects goes too.
func (all inventories) forget(refs []kube.Object, except string) {
	gone := setOf(refs)
	for name, inventory := range all {
		if name == except || len(inventory.Objects) == 0 {
			continue
		}
		inventory.Objects = slices.DeleteFunc(inventory.Objects, func(ref kube.Object) bool { return gone[ref] })
		all[name] = inventory
		if len(inventory.Objects) == 0 {
			delete(all, name)
		}
	}
}

// objects returns what any inventory holds.
func (all inventories) objects() map[kube.Object]bool {
	var refs []kube.Object
	for _, inventory := range all {
		refs = append(refs, inventory.Objects...)
	}
	return setOf(refs)
}

func setOf(refs []kube.Object) map[kube.Object]bool {
	set := make(map[kube.Object]bool, len(refs))
	for _, ref := range refs {
		set[ref] = true
	}
	return set
}
