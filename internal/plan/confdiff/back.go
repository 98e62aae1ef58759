package confdiff

import (
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// BlocksReturn says why a node that has run this config may not go back to the one that it had just before, or is "".
// Those are a plan's own reasons against that change, but for the loss of a provider which never wrote.
func (c *Config) BlocksReturn(former *Config, r *redact.Redactor) string {
	for _, one := range blockers(c, former, r) {
		if one.guard != lostProvider || !former.readsWhatIsWrittenUnder(c) {
			return one.message
		}
	}
	return ""
}

func (c *Config) readsWhatIsWrittenUnder(other *Config) bool {
	own, others := byResource(c.documents.StorageKeys()), byResource(other.documents.StorageKeys())
	resources := slices.AppendSeq(slices.Collect(maps.Keys(own)), maps.Keys(others))
	return !slices.ContainsFunc(resources, func(resource string) bool {
		return !slices.Contains(own.keysOf(resource), others.keysOf(resource)[0])
	})
}
