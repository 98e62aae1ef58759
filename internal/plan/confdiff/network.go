package confdiff

import (
	"errors"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// touchesNetwork judges a document that differs.
func touchesNetwork(kind string, before, after *tree) bool {
	if kind != "" {
		return talosdoc.IsNetwork(kind)
	}
	before, after = before.get("machine.network"), after.get("machine.network")
	return slices.ContainsFunc(keysOf(before, after), func(key string) bool {
		return key != "hostname" && !before.field(key).equal(after.field(key))
	})
}

// NetworkPart returns before with the network and the firewall of after. A node can try it
// without a reboot.
func NetworkPart(before, after []byte) ([]byte, error) {
	old, err := parse(before)
	if err != nil {
		return nil, err
	}
	wanted, err := parse(after)
	if err != nil {
		return nil, err
	}
	main, wantedMain := mainOf(old), mainOf(wanted)
	if talosdoc.Get(main, "machine") == nil || talosdoc.Get(main, "cluster") == nil || wantedMain == nil {
		return nil, errors.New("reading a Talos config: there is no main document")
	}

	// The hostname stays: its newer form conflicts with a feature that only a reboot removes.
	network := talosdoc.Get(wantedMain, "machine", "network")
	if network == nil || network.Kind != yaml.MappingNode {
		network = &yaml.Node{Kind: yaml.MappingNode}
	}
	talosdoc.Set(network, "hostname", talosdoc.Get(main, "machine", "network", "hostname"))
	talosdoc.Set(talosdoc.Get(main, "machine"), "network", network)

	usesKubeSpan := talosdoc.Get(network, "kubespan") != nil
	part := slices.DeleteFunc(old, func(d talosdoc.Document) bool { return talosdoc.IsNetwork(d.Kind) })
	for _, d := range wanted {
		if talosdoc.IsNetwork(d.Kind) {
			part = append(part, d)
			usesKubeSpan = usesKubeSpan || d.Kind == "KubeSpanConfig"
		}
	}
	// KubeSpan is not valid without discovery.
	if usesKubeSpan && talosdoc.Text(main, "cluster", "discovery", "enabled") != "true" {
		talosdoc.Set(talosdoc.Get(main, "cluster"), "discovery", talosdoc.Get(wantedMain, "cluster", "discovery"))
	}
	return talosdoc.Join(part)
}

func mainOf(documents []talosdoc.Document) *yaml.Node {
	for _, d := range documents {
		if d.Kind == "" {
			return d.Node
		}
	}
	return nil
}
