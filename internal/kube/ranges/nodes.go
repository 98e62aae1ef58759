package ranges

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	// maskFlag sets the size of a node's range. With a family's suffix, it does so for that family.
	maskFlag = "node-cidr-mask-size"
	// mostIPv6NodeBits bounds the number of nodes' ranges that an IPv6 Pod range may split into.
	mostIPv6NodeBits = 16
)

var (
	defaultMask = map[Family]int{IPv4: 24, IPv6: 64}
	// talosSetsMasks is the first Talos that passes each family's flag by itself.
	talosSetsMasks = version.MustParse("1.14.0")
)

func maskFlagOf(family Family) string { return maskFlag + "-" + family.Key() }

// checkNodeRanges judges how the controller manager splits the Pod ranges. It does that whatever the CNI,
// but a node without a range is harmed only if its Pods' addresses come from it.
func (k *checker) checkNodeRanges(podsUseThem bool) {
	allocates, field := k.flag(controllerManager, "allocate-node-cidrs")
	ownRanges, _ := k.flag(controllerManager, "cluster-cidr")
	on, err := strconv.ParseBool(allocates)
	if err == nil && !on || k.standsIn(field, allocates) || ownRanges != "" || !k.checkMaskFlags() {
		return
	}
	nodes := 0
	for _, node := range k.cluster.Nodes {
		if node.State != clusters.Absent {
			nodes++
		}
	}
	for _, pods := range k.Pods.Prefixes {
		mask, field, valid := k.mask(pods)
		if !valid {
			continue
		}
		hint := fmt.Sprintf("change the range, or the controller manager's %s", maskFlagOf(familyOf(pods.Addr())))
		switch bits := mask - pods.Bits(); {
		case bits < 0:
			k.fail(field, hint, "the Pod range %s is smaller than the /%d that each node takes, "+
				"so the controller manager would exit", pods, mask)
		case bits > mostIPv6NodeBits && familyOf(pods.Addr()) == IPv6:
			k.fail(field, hint, "with a /%d for each node, the controller manager takes no Pod range above a /%d, "+
				"and would exit on %s", mask, mask-mostIPv6NodeBits, pods)
		case podsUseThem && int64(nodes) > int64(1)<<bits:
			chosen := field != "kubernetes.podCIDRs" || len(k.cluster.Settings(field)) > 0
			message := fmt.Sprintf("the spec has %d nodes, but the Pod range %s has room for %d, as each takes a /%d",
				nodes, pods, 1<<bits, mask)
			k.note(chosen, field, hint, "%s", message)
			if !chosen {
				k.outgrown = &clusters.Problem{Message: message, Hint: hint}
			}
		}
	}
}

// checkMaskFlags reports whether the controller manager takes the flags together.
func (k *checker) checkMaskFlags() bool {
	const exits = "the controller manager would exit: "
	both, field := k.flag(controllerManager, maskFlag)
	useFamily := "write " + maskFlagOf(k.Pods.Primary())
	if both != "" && len(k.Pods.Prefixes) > 1 {
		k.fail(field, useFamily, exits+"%s is for a cluster of one family", maskFlag)
		return false
	}
	if both != "" && k.talosSetsMasks() {
		k.fail(field, useFamily, exits+"%s clashes with the flag that Talos passes from %s on",
			maskFlag, talosSetsMasks.MinorString())
		return false
	}
	for _, family := range Families {
		switch value, field := k.flag(controllerManager, maskFlagOf(family)); {
		case value != "" && !k.Pods.Has(family):
			k.fail(field, "remove the flag", exits+"%s needs an %s Pod range", maskFlagOf(family), family)
			return false
		case value != "" && both != "":
			k.fail(field, "remove "+maskFlag, exits+"%s and %s exclude each other", maskFlag, maskFlagOf(family))
			return false
		}
	}
	return true
}

func (k *checker) talosSetsMasks() bool {
	if k.cluster.Talos == nil {
		return false
	}
	releases := k.cluster.Versions(clusters.ControlPlane)
	talos, err := version.Parse(releases[len(releases)-1])
	return err == nil && talos.CompareMinor(talosSetsMasks) >= 0
}

// mask returns the prefix length of each node's share of a Pod range, and the field to blame for it.
func (k *checker) mask(pods netip.Prefix) (mask int, field string, valid bool) {
	family := familyOf(pods.Addr())
	for _, name := range []string{maskFlagOf(family), maskFlag} {
		value, field := k.flag(controllerManager, name)
		if value == "" {
			continue
		}
		mask, err := strconv.Atoi(value)
		if valid = err == nil && mask >= 0 && mask <= pods.Addr().BitLen(); !valid && !k.standsIn(field, value) {
			k.fail(field, "", "%s must be a prefix length, such as %d", name, defaultMask[family])
		}
		return cmp.Or(mask, defaultMask[family]), field, valid
	}
	value, field := k.patched.At(talosdoc.NetworkKind + ".nodeCIDRMaskSize" + string(family))
	if mask, err := strconv.Atoi(yamlnode.Text(value)); err == nil && mask > 0 {
		// Rendering reports one that is too long.
		return mask, field, mask <= pods.Addr().BitLen()
	}
	return defaultMask[family], k.Pods.Field, true
}

// standsIn reports whether a flag's value may be a placeholder, since the spec does not show it.
func (k *checker) standsIn(field, value string) bool {
	if !k.cluster.Placeholders || value == "" {
		return false
	}
	settings := k.cluster.Settings(field)
	return len(settings) == 0 || !strings.Contains(fmt.Sprint(settings[0].Value), value)
}
