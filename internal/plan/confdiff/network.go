package confdiff

import (
	"errors"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// NetworkPart returns this config with the network and the firewall of another. A node can try it without a reboot.
func (c *Config) NetworkPart(to *Config) (*Config, error) {
	old, wanted := c.documents, to.documents
	if old.Get("machine") == nil || old.Get("cluster") == nil || !wanted.Has(talosdoc.Main) {
		return nil, errors.New("reading a Talos config: there is no main document")
	}
	part := slices.DeleteFunc(slices.Clone(old), func(d talosdoc.Document) bool { return talosdoc.IsNetwork(d.Kind) })
	for _, d := range wanted {
		if talosdoc.IsNetwork(d.Kind) {
			part = append(part, d)
		}
	}
	for _, row := range talosdoc.RowsOf(talosdoc.Main) {
		if row.Effect == talosdoc.Trial {
			part = part.With(row.Path, wanted.Get(row.Path))
		}
	}
	// The hostname stays: its newer form conflicts with a feature that only a reboot removes.
	part = part.With(talosdoc.Hostname, old.Get(talosdoc.Hostname))

	// The host's DNS is part of the resolver's document in one form, and cannot be in both.
	const hostDNS = talosdoc.ResolverKind + ".hostDNS"
	if old.Get(hostDNS) != nil || wanted.Get(hostDNS) != nil {
		part = part.With("machine.features.hostDNS", wanted.Get("machine.features.hostDNS"))
	}

	// KubeSpan is not valid without discovery.
	usesKubeSpan := part.Get("machine.network.kubespan") != nil || part.Has("KubeSpanConfig")
	if usesKubeSpan && old.Legacy().Text("cluster.discovery.enabled") != "true" {
		part = part.With("cluster.discovery", wanted.Get("cluster.discovery"))
		part = append(part, wanted.OfKind(talosdoc.DiscoveryServiceKind)...)
	}
	return configOf(part), nil
}
