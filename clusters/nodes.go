package clusters

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// nodes fills c.Nodes, and returns the tree of each in the same order.
func (l *loader) nodes(c *Cluster, root *yamltree.Node) *yamltree.Node {
	list := root.Near("nodes")
	entries := root.Get("nodes").Elements()
	if len(entries) == 0 {
		l.fail(list, "list each machine as {name, address, role}", "nodes is required")
	}
	if len(entries) > maxNodes {
		l.fail(list, "", "the cluster has %d nodes, past the limit of %d", len(entries), maxNodes)
		entries = nil
	}
	if final := root.Get("finalPatches"); final.IsSet() && c.K3s != nil {
		l.fail(final, "remove it; K3s is configured with k3sConfig",
			"finalPatches is for Talos, and this is a K3s cluster")
	}
	groups := groupsOf(root)
	trees := make([]*yamltree.Node, 0, len(entries))
	c.Nodes = make([]Node, 0, len(entries))
	for _, entry := range entries {
		if entry.Kind != yamltree.Map {
			l.fail(entry, "", "nodes has an empty item")
			continue
		}
		settings := l.settingsOf(root, entry, groups)
		variables := l.nodeVariables(settings)
		tree := l.substituteSettings(settings, variables)
		if !l.spend(entry, tree.Size) {
			break
		}
		node, tree := l.node(tree, variables)
		l.nodeVersion(c, &node, tree)
		c.Nodes, trees = append(c.Nodes, node), append(trees, tree)
	}
	return list.WithEntries(nil).WithItems(trees)
}

func groupsOf(root *yamltree.Node) map[string]*yamltree.Node {
	groups := map[string]*yamltree.Node{}
	for _, e := range root.Get("groups").Fields() {
		// An empty group has no settings; a null over an inherited one removes it.
		if e.Value.IsSet() || e.Value.Replaces == nil {
			groups[e.Key] = e.Value
		}
	}
	return groups
}

func (l *loader) node(tree *yamltree.Node, variables *nodeVariables) (Node, *yamltree.Node) {
	var in spec.Node
	l.decoder.Decode(tree, "node", &in)
	n := Node{
		Name: in.Name, Address: in.Address, PreviousAddress: in.PreviousAddress, Role: Role(in.Role),
		Groups: in.Groups, State: cmp.Or(State(in.State), Present), Enroll: (*Enroll)(in.Enroll),
		InstallDisk: in.InstallDisk, InstallImage: in.InstallImage, Schematic: l.schematic(in.Schematic, variables),
		SecureBoot: in.SecureBoot, SetHostname: in.SetHostname == nil || *in.SetHostname,
		Nameservers: in.Nameservers, Sysctls: in.Sysctls,
		Kubelet: Kubelet{ExtraArgs: in.Kubelet.ExtraArgs, NodeIPSubnets: in.Kubelet.NodeIPSubnets},
		Labels:  in.Labels, Annotations: in.Annotations, Taints: in.Taints,
	}
	if l.decoder.Distribution == "talos" {
		n.Platform = cmp.Or(in.Platform, "metal")
	}
	for _, label := range tree.Get("labels").Fields() {
		if !label.Value.IsSet() {
			n.RemovedLabels = append(n.RemovedLabels, label.Key)
		}
	}
	for _, link := range in.Interfaces {
		n.Interfaces = append(n.Interfaces, Interface(link))
	}
	for _, module := range in.KernelModules {
		n.KernelModules = append(n.KernelModules, KernelModule(module))
	}
	if l.isMap(in.Kubelet.ExtraConfig, "node.kubelet.extraConfig") {
		n.Kubelet.ExtraConfig = in.Kubelet.ExtraConfig.JSON(false).(map[string]any)
		l.checkKubeletConfig(in.Kubelet.ExtraConfig)
	}
	if l.isMap(in.K3sConfig, "node.k3sConfig") {
		n.K3sConfig = in.K3sConfig.MapScalars(keepSpelling).JSON(false).(map[string]any)
	}
	if in.SSH != nil {
		n.SSH = &SSH{User: in.SSH.User, HostKey: strings.TrimSpace(in.SSH.HostKey), Jump: (*Jump)(in.SSH.Jump)}
	}
	var patchTrees []*yamltree.Node
	for _, item := range in.Patches {
		if patch, patchTree := l.patch(item, variables); patch.YAML != nil {
			n.Patches, patchTrees = append(n.Patches, patch), append(patchTrees, patchTree)
		}
	}
	if in.Patches != nil {
		tree = tree.With("patches", tree.Get("patches").WithItems(patchTrees))
	}
	l.checkSettings(&n, tree)
	return n, tree
}

var plainNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)$`)

// keepSpelling leaves as text the numbers that would change on their way to a flag, such as 0640 and 1.10.
func keepSpelling(n *yamltree.Node) *yamltree.Node {
	if n.Tag == yamltree.Int && !plainNumber.MatchString(n.Value) {
		return n.WithText(yamltree.String, n.Value)
	}
	if number, ok := n.JSON(false).(float64); ok && strconv.FormatFloat(number, 'f', -1, 64) != n.Value {
		return n.WithText(yamltree.String, n.Value)
	}
	return n
}
