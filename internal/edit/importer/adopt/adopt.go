// Package adopt makes the spec of a Talos cluster from its nodes' whole configs, whether those came from the nodes
// or from files. It touches no file and no network.
package adopt

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Cluster fills the draft from the machines, of which the first is a control plane.
func Cluster(d *importer.Draft, machines []*Machine) error {
	var wanted []importer.Config
	var versions []string
	for _, m := range machines {
		node := &importer.Node{
			Name: yamlnode.String(m.Name), Address: yamlnode.String(m.Address), Role: m.Role(),
			Settings: yamlnode.Map(),
		}
		node.Address.LineComment = m.AddressNote
		d.Nodes, wanted, versions = append(d.Nodes, node), append(wanted, m.Config), append(versions, m.Version)
		d.Vars.Public = append(d.Vars.Public, m.Name, m.Address)
		for _, document := range m.Config {
			d.Vars.Public = append(d.Vars.Public, yamlnode.Text(document, "name"))
		}
		for _, key := range m.Config.Documents().StorageKeys() {
			d.Vars.Public = append(d.Vars.Public, key.Resource, key.Name)
		}
		// The type "init" bootstraps etcd by itself, and is never rendered.
		yamlnode.Set(m.Config.Main(), yamlnode.String(string(m.Role())), "machine", "type")
	}
	if err := describeCluster(d, machines[0]); err != nil {
		return err
	}
	if err := Secrets(d, "talos", machines[0].Bundle()); err != nil {
		return err
	}
	err := d.SetVersions("talos", versions, func() error {
		for i, m := range machines {
			setImage(d, d.Nodes[i], m)
		}
		return d.ChooseContract(wanted)
	})
	if err != nil {
		return err
	}
	if err := hideSecrets(d, machines); err != nil {
		return err
	}
	if err := d.Fit(wanted, importer.Whole); err != nil {
		return err
	}
	d.NotePinnedImages(wanted)
	if err := keepEmpties(d, machines); err != nil {
		return err
	}
	return noteChanges(d, machines)
}

func describeCluster(d *importer.Draft, controlPlane *Machine) error {
	main := controlPlane.Config.OldForm().Main()
	name := yamlnode.Text(main, "cluster", "clusterName")
	if d.Folder = cmp.Or(d.Folder, name); d.Folder != name && name != "" {
		yamlnode.Set(d.Spec, yamlnode.String(name), "name")
	}

	image := cmp.Or(yamlnode.Text(main, "cluster", "apiServer", "image"),
		yamlnode.Text(main, "machine", "kubelet", "image"))
	kubernetes, _, _ := strings.Cut(installer.Parse(image).Version, "-")
	if _, err := version.Parse(kubernetes); err != nil {
		return fmt.Errorf("%s: its config does not name a Kubernetes version\n  hint: give the API server's image "+
			"the tag of the running one, as \"talosctl upgrade-k8s\" does", controlPlane.Name)
	}
	yamlnode.Set(d.Spec, yamlnode.String(kubernetes), "kubernetes", "version")
	yamlnode.Set(d.Spec, yamlnode.Get(main, "cluster", "controlPlane", "endpoint"), "kubernetes", "endpoint")
	for _, field := range []struct{ from, to, usual string }{
		{"dnsDomain", "dnsDomain", constants.DefaultDNSDomain},
		{"podSubnets", "podCIDRs", constants.DefaultIPv4PodNet},
		{"serviceSubnets", "serviceCIDRs", constants.DefaultIPv4ServiceNet},
	} {
		value := yamlnode.Get(main, "cluster", "network", field.from)
		if value != nil && strings.Join(yamlnode.Scalars(value), ",") != field.usual {
			yamlnode.Set(d.Spec, value, "kubernetes", field.to)
		}
	}
	d.Vars.Public = append(d.Vars.Public, name)
	yamlnode.Walk(d.Spec, func(_ string, n *yamlnode.Node) { d.Vars.Public = append(d.Vars.Public, n.Value) })
	return nil
}
