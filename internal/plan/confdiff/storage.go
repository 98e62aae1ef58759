package confdiff

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// unreadableSecrets blocks a change after which an API server cannot read what one has stored: this one before, or
// this one afterwards while the others still wait for their turn.
func unreadableSecrets(before, after *Config, r *redact.Redactor) []plan.Blocker {
	old, wanted := before.documents, after.documents
	if !old.Has(talosdoc.EncryptionKind) && !wanted.Has(talosdoc.EncryptionKind) ||
		old.IsControlPlane() != wanted.IsControlPlane() {
		return nil
	}
	had := withPlainFor(old.StorageKeys(), wanted.StorageKeys())
	has := withPlainFor(wanted.StorageKeys(), old.StorageKeys())
	for _, key := range had {
		if !slices.Contains(has, key) {
			message := fmt.Sprintf("the API server could no longer read %s that were stored %s", key.Resource, way(key))
			found := blocker(talosdoc.StorageKeyGuard, r.Text(message))
			found.Hint = "keep that provider, with the same name and key, until all of them are stored anew"
			return []plan.Blocker{found}
		}
	}
	written := map[string]bool{}
	for _, key := range has {
		if !written[key.Resource] && !slices.Contains(had, key) {
			message := fmt.Sprintf("%s would be stored %s, which the other API servers cannot read yet",
				key.Resource, way(key))
			found := blocker(talosdoc.StorageKeyGuard, r.Text(message))
			found.Hint = "add it last in one commit, and make it the first in the next"
			return []plan.Blocker{found}
		}
		written[key.Resource] = true
	}
	return nil
}

// withPlainFor adds how the resources are stored that only the other side encrypts.
func withPlainFor(keys, other []talosdoc.StorageKey) []talosdoc.StorageKey {
	for _, key := range other {
		if !slices.ContainsFunc(keys, func(own talosdoc.StorageKey) bool { return own.Resource == key.Resource }) {
			keys = append(keys, talosdoc.StorageKey{Resource: key.Resource, Provider: talosdoc.Plain})
		}
	}
	return keys
}

func way(key talosdoc.StorageKey) string {
	if key.Provider == talosdoc.Plain {
		return "without encryption (identity)"
	}
	return fmt.Sprintf("with the %s key %q", key.Provider, key.Name)
}
