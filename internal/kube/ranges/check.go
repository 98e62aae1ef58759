package ranges

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// The sizes of a Service range, in bits that vary.
const (
	// The cluster's DNS takes the tenth address.
	fewestServiceBits = 4
	// mostBitmapBits holds for an API server that keeps a bitmap of the range, as all do before bitmapDropped.
	mostBitmapBits  = 20
	mostServiceBits = 64
)

var bitmapDropped = version.MustParse("1.34.0")

// checker judges the ranges as one control plane after another has them.
type checker struct {
	cluster            *clusters.Cluster
	problems, warnings clusters.Problems
	// outgrown is the warning that the default Pod range is full, if it is.
	outgrown *clusters.Problem
	redactor *redact.Redactor

	node    clusters.Node
	patched talosdoc.Patched
	Network
}

// Check finds the ranges with which a component would exit, or a node or a Service would get no address.
// ciliumTakesNodeRanges is true if the cluster has a Cilium that gives Pods addresses from their Node's range.
func Check(c *clusters.Cluster, ciliumTakesNodeRanges bool) (problems, warnings clusters.Problems) {
	k := check(c, ciliumTakesNodeRanges)
	return k.problems, k.warnings
}

// Outgrown says why no node may join a cluster that has more nodes than the default Pod range has room for, or is nil.
// Check only warns of that: the spec names no range that could be wrong, and each node's config is right.
func Outgrown(c *clusters.Cluster, ciliumTakesNodeRanges bool) *clusters.Problem {
	return check(c, ciliumTakesNodeRanges).outgrown
}

func check(c *clusters.Cluster, ciliumTakesNodeRanges bool) *checker {
	k := &checker{cluster: c}
	for _, node := range controlPlanes(c) {
		k.node, k.patched = node, talosdoc.PatchesOf(k.cluster, node)
		k.Network = networkOn(c, k.patched)
		if !k.checkList(k.Pods, "Pod") || !k.checkList(k.Services, "Service") {
			continue
		}
		podsUseNodeRanges := ciliumTakesNodeRanges || k.runsFlannel()
		k.checkFamilies()
		k.checkOverlaps(podsUseNodeRanges)
		k.checkServiceSizes()
		k.checkNodeRanges(podsUseNodeRanges)
	}
	return k
}

// note reports a finding once, however many control planes share it.
func (k *checker) note(fatal bool, field, hint, format string, args ...any) {
	list := &k.warnings
	if fatal {
		list = &k.problems
	}
	message := k.masked(fmt.Sprintf(format, args...))
	problem := clusters.Problem{Position: k.cluster.Position(field), Message: message, Hint: hint}
	if !slices.Contains(*list, problem) {
		*list = append(*list, problem)
	}
}

// masked hides the ranges that a patch makes from a secret. A message may spell them otherwise than the secret does.
func (k *checker) masked(message string) string {
	if k.redactor == nil {
		k.redactor = redact.New(k.cluster.Sensitive...)
	}
	for _, list := range []List{k.Pods, k.Services} {
		for i, text := range list.texts {
			if k.redactor.Holds(text) {
				message = strings.ReplaceAll(message, list.Prefixes[i].String(), redact.Mask)
			}
		}
	}
	return message
}

func (k *checker) fail(field, hint, format string, args ...any) {
	k.note(true, field, hint, format, args...)
}

// component is one of Kubernetes's, by the key that holds its flags on each distribution.
type component struct {
	talos string
	k3s   []string
}

var (
	apiServer         = component{"apiServer", []string{"kube-apiserver-arg"}}
	controllerManager = component{"controllerManager", []string{"kube-controller-manager-arg", "kube-controller-arg"}}
)

// flag returns the value that the spec gives a component's flag, or "", and the field that gives it.
func (k *checker) flag(of component, name string) (value, field string) {
	for _, list := range of.k3s {
		if value := k3sconf.ComponentArg(k.node.K3sConfig, list, name); value != "" {
			return value, "nodes." + k.node.Name + ".k3sConfig." + list
		}
	}
	patched, field := k.patched.At("cluster." + of.talos + ".extraArgs." + name)
	return strings.Join(yamlnode.Scalars(patched), ","), field
}

func (k *checker) runsFlannel() bool {
	cni, _ := k.patched.At("cluster.network.cni.name")
	return k.cluster.Cilium == nil && cmp.Or(yamlnode.Text(cni), "flannel") == "flannel" &&
		k3sconf.Text(k.node.K3sConfig["flannel-backend"]) != "none"
}

// checkList reports whether the list is fit for the other checks.
func (k *checker) checkList(list List, of string) bool {
	families := list.Families()
	if len(families) > 2 || len(families) == 2 && families[0] == families[1] {
		k.fail(list.Field, "give one network, or an IPv4 and an IPv6 one",
			"Kubernetes takes one %s range of each family, and the spec has %s", of, list)
		return false
	}
	return len(families) > 0
}

// written returns a field that the spec sets, since one of the two lists may be a default.
func (k *checker) written() string {
	if k.Services.Field == "kubernetes.serviceCIDRs" && len(k.cluster.Settings(k.Services.Field)) == 0 {
		return k.Pods.Field
	}
	return k.Services.Field
}

func (k *checker) checkFamilies() {
	const hint = "give kubernetes.podCIDRs and kubernetes.serviceCIDRs the same families, in the same order"
	both := fmt.Sprintf("Pods have %s, but Services have %s", k.Pods, k.Services)
	switch {
	case slices.Equal(k.Pods.Families(), k.Services.Families()):
	case k.cluster.K3s != nil:
		k.fail(k.written(), hint, "%s, and K3s exits unless the families agree", both)
	case !k.Pods.Has(k.Services.Primary()):
		k.fail(k.written(), hint, "%s, so no Service would reach a Pod", both)
	case len(k.Services.Prefixes) > len(k.Pods.Prefixes):
		k.note(false, k.written(), hint, "%s, so no %s Service reaches a Pod", both, k.Services.Families()[1])
	}
}

func (k *checker) checkOverlaps(podsUseNodeRanges bool) {
	for _, pods := range k.Pods.Prefixes {
		// The loader has judged the spec's own fields, but no patch.
		if i := slices.IndexFunc(k.Services.Prefixes, pods.Overlaps); i >= 0 {
			// The controller manager leaves the Service range out of what it gives to nodes.
			services := k.Services.Prefixes[i]
			leavesNothing := services.Bits() <= pods.Bits()
			k.note(leavesNothing && podsUseNodeRanges, k.written(), "pods and services need networks of their own",
				"the Pod range %s overlaps the Service range %s", pods, services)
		}
	}
	for _, list := range []List{k.Pods, k.Services} {
		for _, node := range k.cluster.Nodes {
			address, err := netip.ParseAddr(node.Host())
			i := slices.IndexFunc(list.Prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
			if err != nil || i < 0 || node.State == clusters.Absent {
				continue
			}
			// K3s works until the address is handed out, and Talos only if the node has another.
			harm := "a Pod or a Service may get it too"
			if k.cluster.Talos != nil {
				harm = "Talos does not use it as the node's own"
			}
			k.note(k.cluster.Talos != nil && !k.choosesAddress(node), "nodes."+node.Name+".address",
				"choose kubernetes.podCIDRs and kubernetes.serviceCIDRs outside the nodes' network",
				"the address of %s is in the cluster's range %s, so %s", node.Name, list.Prefixes[i], harm)
			break
		}
	}
}

// choosesAddress reports whether a Talos node's kubelet is told which of the node's addresses to take.
func (k *checker) choosesAddress(node clusters.Node) bool {
	_, patch := talosdoc.PatchesOf(k.cluster, node).At("machine.kubelet.nodeIP.validSubnets")
	return len(node.Kubelet.NodeIPSubnets) > 0 || patch != ""
}

func (k *checker) checkServiceSizes() {
	// The oldest API server takes the smallest range.
	kubernetes, err := version.Parse(k.cluster.KubernetesVersions(clusters.ControlPlane)[0])
	gates, field := k.flag(apiServer, "feature-gates")
	keepsBitmap := err == nil && kubernetes.CompareMinor(bitmapDropped) < 0 &&
		!strings.Contains(gates, "DisableAllocatorDualWrite=true") && !k.standsIn(field, gates)
	for i, prefix := range k.Services.Prefixes {
		length := prefix.Addr().BitLen()
		hint := fmt.Sprintf("give it a prefix length from /%d to /%d", length-mostBitmapBits, length-fewestServiceBits)
		switch bits := length - prefix.Bits(); {
		case bits < fewestServiceBits:
			k.fail(k.Services.Field, hint, "the Service range %s is too small for the cluster's DNS address", prefix)
		case bits > mostBitmapBits && keepsBitmap:
			k.fail(k.Services.Field, hint, "the Service range %s is too large: the API server of Kubernetes %s "+
				"would not start", prefix, kubernetes.MinorString())
		case bits > mostServiceBits:
			// The API server starts, and the first family still works.
			k.note(i == 0, k.Services.Field, hint,
				"the Service range %s is too large: the API server hands out no address from it", prefix)
		}
	}
}
