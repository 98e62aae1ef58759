package confdiff

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// These are about providers and the names of their keys, which ciphertext does not hide.
var (
	lostProvider = &talosdoc.Guard{
		Blocker: talosdoc.StorageKeyGuard.Blocker,
		Hint:    "keep that provider, with the same name and key, until all of them are stored anew",
	}
	newWriter = &talosdoc.Guard{
		Blocker: talosdoc.StorageKeyGuard.Blocker,
		Hint:    "add it last in one commit, and make it the first in the next",
	}
)

// unreadableSecrets blocks a change after which an API server cannot read what one has stored: this one before, or
// this one afterwards while the others still wait for their turn.
func unreadableSecrets(before, after *Config, r *redact.Redactor) []raised {
	old, wanted := before.documents, after.documents
	if !old.Has(talosdoc.EncryptionKind) && !wanted.Has(talosdoc.EncryptionKind) ||
		old.IsControlPlane() != wanted.IsControlPlane() {
		return nil
	}
	had, has := old.StorageKeys(), wanted.StorageKeys()
	guard, message := unreadable(byResource(withoutSecrets(had)), byResource(withoutSecrets(has)))
	if guard == nil || slices.ContainsFunc(slices.Concat(had, has), func(key talosdoc.StorageKey) bool {
		return r.Holds(key.Resource) || r.Holds(key.Name)
	}) {
		if guard, message = unreadable(byResource(had), byResource(has)); guard == nil {
			return nil
		}
		guard = talosdoc.StorageKeyGuard
	}
	return []raised{{guard, r.Text(message)}}
}

func withoutSecrets(keys []talosdoc.StorageKey) []talosdoc.StorageKey {
	keys = slices.Clone(keys)
	for i := range keys {
		keys[i].Secret = ""
	}
	return keys
}

// unreadable returns the first reason to block, or a nil guard.
func unreadable(had, has storage) (_ *talosdoc.Guard, message string) {
	resources := slices.AppendSeq(slices.Collect(maps.Keys(had)), maps.Keys(has))
	slices.Sort(resources)
	for _, resource := range slices.Compact(resources) {
		old, wanted := had.keysOf(resource), has.keysOf(resource)
		kept := make(map[talosdoc.StorageKey]bool, len(wanted))
		for _, key := range wanted {
			kept[key] = true
		}
		if i := slices.IndexFunc(old, func(key talosdoc.StorageKey) bool { return !kept[key] }); i >= 0 {
			const lost = "the API server could no longer read %s that were stored %s"
			return lostProvider, fmt.Sprintf(lost, resource, way(old[i]))
		}
		if !slices.Contains(old, wanted[0]) {
			const early = "%s would be stored %s, which the other API servers cannot read yet"
			return newWriter, fmt.Sprintf(early, resource, way(wanted[0]))
		}
	}
	return nil, ""
}

// storage holds the keys of each resource or wildcard, without their Resource. The first writes.
type storage map[string][]talosdoc.StorageKey

func byResource(keys []talosdoc.StorageKey) storage {
	s := storage{}
	for _, key := range keys {
		resource := key.Resource
		key.Resource = ""
		s[resource] = append(s[resource], key)
	}
	return s
}

// keysOf chooses as the API server does: the resource's own entry, or else its group's, or else that of all.
func (s storage) keysOf(resource string) []talosdoc.StorageKey {
	_, group, _ := strings.Cut(resource, ".")
	for _, entry := range []string{resource, "*." + group, "*.*"} {
		if keys := s[entry]; keys != nil {
			return keys
		}
	}
	return []talosdoc.StorageKey{{Provider: talosdoc.Plain}}
}

func way(key talosdoc.StorageKey) string {
	if key.Provider == talosdoc.Plain {
		return "without encryption (identity)"
	}
	return fmt.Sprintf("with the %s key %q", key.Provider, key.Name)
}
