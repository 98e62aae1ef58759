package adopt

import (
	"cmp"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Machine is a Talos node with its whole config.
type Machine struct {
	Name, Address, Version string
	// Platform and Schematic are those of the running image, where they are known.
	Platform, Schematic string
	// AddressNote is a YAML comment for the line of Address, or empty.
	AddressNote string
	// Encrypted are values of the config that its owner kept encrypted, whatever they look like.
	Encrypted []string
	// Config is Normal.
	Config importer.Config

	raw []byte
}

// SetConfig reads the machine's config.
func (m *Machine) SetConfig(raw []byte) error {
	config, err := importer.ParseConfig(raw)
	if err != nil {
		return err
	}
	m.raw = raw
	m.Config, err = config.Normal()
	return err
}

// Role returns the role that the config gives the machine.
func (m *Machine) Role() clusters.Role {
	if role := yamlnode.Text(m.Config.Main(), "machine", "type"); role == "worker" || role == "join" {
		return clusters.Worker
	}
	return clusters.ControlPlane
}

// Hostname returns the one that the config sets, or "".
func (m *Machine) Hostname() string {
	return m.Config.Documents().Text(talosdoc.Hostname)
}

// IsVIP reports whether the address is one that the control planes share.
func (m *Machine) IsVIP(address string) (shared bool) {
	address = clusters.Node{Address: address}.Host()
	yamlnode.Walk(m.Config.Main(), func(key string, n *yamlnode.Node) {
		shared = shared || key == "vip" && yamlnode.Text(n, "ip") == address
	})
	hasDocument := func(kind string) bool { return m.Config.Find(kind+"/"+address) != nil }
	return shared || hasDocument("Layer2VIPConfig") || hasDocument("HCloudVIPConfig")
}

// SameCluster reports whether two machines have one cluster's secrets. A CA alone may be on its way to a new one.
func (m *Machine) SameCluster(other *Machine) bool {
	ours, theirs := m.Config.OldForm().Main(), other.Config.OldForm().Main()
	differs := func(path ...string) bool {
		a, b := yamlnode.Text(ours, path...), yamlnode.Text(theirs, path...)
		return a != "" && b != "" && a != b
	}
	return !differs("cluster", "id") && (!differs("machine", "ca", "crt") || !differs("machine", "token"))
}

// Compare orders machines as a spec lists them: the control planes first, and cp2 before cp10.
func Compare(a, b *Machine) int {
	return cmp.Or(cmp.Compare(a.Role(), b.Role()), len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
}
