package talos

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
)

func lossesOf(p driver.Proposal) string {
	var losses []string
	for _, task := range p.Tasks {
		for _, loss := range task.Losses {
			losses = append(losses, string(loss.Kind)+" "+loss.Target)
		}
	}
	return strings.Join(slices.Compact(losses), ", ")
}

func TestWhatACommitLoses(t *testing.T) {
	extensions := func(names string) string {
		return "defaults: {schematic: {customization: {systemExtensions: {officialExtensions: [" + names + "]}}}}\n"
	}
	patch := func(text string) string { return "defaults: {patches: [" + text + "]}\n" }
	const (
		next      = "talos: {version: v1.12.7}\n"
		secure    = "defaults: {secureBoot: true}\n"
		own       = "defaults: {installImage: own.test/talos}\n"
		encrypted = ", encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}"
		volume    = "{apiVersion: v1alpha1, kind: UserVolumeConfig, name: data, " +
			"provisioning: {diskSelector: {match: '!system_disk'}, minSize: 1GiB}"
	)
	byID := "defaults: {schematic: " + strings.Repeat("ab", 32) + "}\n"
	drbd := extensions("siderolabs/drbd")
	for name, c := range map[string]struct{ before, after, want string }{
		"an upgrade":                       {drbd, drbd + next, ""},
		"an upgrade with Secure Boot":      {secure, secure + next, ""},
		"an upgrade of a schematic's ID":   {byID, byID + next, ""},
		"the revert of a patch release":    {next, "{}", ""},
		"an older patch of Kubernetes":     {"{}", "kubernetes: {version: v1.34.0}", ""},
		"one more extension":               {drbd, extensions("siderolabs/drbd, siderolabs/zfs"), ""},
		"a new encrypted volume":           {"{}", patch(volume + encrypted + "}"), ""},
		"a wipe that only an install does": {"{}", patch("{machine: {install: {wipe: true}}}"), ""},
		"CoreDNS, which Talos leaves":      {"{}", patch("{cluster: {coreDNS: {disabled: true}}}"), ""},

		"no extensions": {drbd, "{}", "capability the extension drbd"},
		"an extension whose name starts another's": {
			extensions("siderolabs/gvisor, siderolabs/gvisor-debug"), extensions("siderolabs/gvisor-debug"),
			"capability the extension gvisor",
		},
		"a schematic's ID":           {drbd, byID, "capability the extension drbd"},
		"an image of unknown making": {drbd, own + next, "capability the extension drbd"},
		"leaving a schematic's ID":   {byID, drbd, "capability any extension of the former installer"},
		"no Secure Boot":             {secure, "{}", "capability Secure Boot"},
		"no Secure Boot, upgrading":  {secure, next, "capability Secure Boot"},
		"an older Talos":             {"talos: {version: v1.13.7}", "{}", "downgrade Talos v1.13"},
		"an older Kubernetes":        {"{}", "kubernetes: {version: v1.33.1}", "downgrade Kubernetes v1.34"},
		"no volume":                  {patch(volume + "}"), "{}", "capability the volume data"},
		"no disk": {
			patch("{machine: {disks: [{device: /dev/vdb, partitions: [{mountpoint: /var/mnt/a}]}]}}"), "{}",
			"capability the volume /var/mnt/a",
		},
		"a volume's encryption": {patch(volume + "}"), patch(volume + encrypted + "}"), "data the volume data"},
		"the system's encryption": {
			"{}", patch("{apiVersion: v1alpha1, kind: VolumeConfig, name: STATE" + encrypted + "}"),
			"data the volume STATE",
		},
		"no scheduler": {
			"{}", patch("{machine: {controlPlane: {scheduler: {disabled: true}}}}"), "capability kube-scheduler",
		},
	} {
		p, steps := proposeSteps(t, between(t, c.before, c.after))
		if got := lossesOf(p); got != c.want || steps == "" {
			t.Errorf("%s: %q loses %q, want %q", name, steps, got, c.want)
		}
	}
}

func TestARemovalAndADiscardedConfigAreLosses(t *testing.T) {
	staged := between(t, "{}", "{}")
	staged.readings[0].stored.next = mustParse(t, "machine: {env: {A: b}}")
	if p, _ := proposeSteps(t, staged); lossesOf(p) != "hand-edit a config that is staged or on trial" {
		t.Errorf("a staged config: got %q", lossesOf(p))
	}
	removed := between(t, "{}", "{}")
	removed.nodes[0].State, removed.nodes[0].Role = clusters.Absent, clusters.Worker
	if p, _ := proposeSteps(t, removed); lossesOf(p) != "data EPHEMERAL of cp1" || !removed.nodes[0].controlPlane() {
		t.Errorf("a control plane that is removed as a worker: got %q", lossesOf(p))
	}
}

func TestAnUpgradeWaitsForANodeToSayHowItHasBooted(t *testing.T) {
	p := between(t, "{}", "talos: {version: v1.12.7}")
	p.readings[0].startup.unread = errors.New("no answer")
	proposal, _ := proposeSteps(t, p)
	blockers := fmt.Sprint(proposal.Blockers)
	blocked := strings.Contains(blockers, "does not say whether") && strings.Contains(blockers, "which platform")
	if lossesOf(proposal) != "capability Secure Boot" || !blocked {
		t.Errorf("got %+v", proposal)
	}
}

func TestAnUpgradeNamesEachExtensionThatComesOrGoesOnce(t *testing.T) {
	listing := func(names string) string {
		return "defaults: {schematic: {customization: {systemExtensions: {officialExtensions: [" + names + "]}}}}\n"
	}
	byID := "defaults: {schematic: " + strings.Repeat("ab", 32) + "}\n"
	for name, c := range map[string]struct{ before, after, comes, goes string }{
		"the first": {"{}", listing("a/zfs, a/drbd"), "add a/drbd, add a/zfs", ""},
		"an exchange": {
			listing("a/drbd, a/nut"), listing("a/nut, a/zfs"), "add a/zfs", "capability the extension drbd",
		},
		"another order":   {listing("a/drbd, a/nut"), listing("a/nut, a/drbd"), "", ""},
		"another maker's": {listing("a/zfs"), listing("b/zfs"), "add b/zfs", ""},
		"to a bare ID":    {listing("a/zfs"), byID, "", "capability the extension zfs"},
		"from a bare ID": {
			byID, listing("a/zfs"), "add a/zfs, the former installer may have it too; only a live plan can tell",
			"capability any extension of the former installer",
		},
	} {
		p, _ := proposeSteps(t, between(t, c.before, c.after))
		var comes []string
		for _, change := range p.Tasks[0].Changes {
			if strings.HasPrefix(change.Path, "extensions") {
				text := fmt.Sprint(change.Op, " ", change.After, ", ", change.Note)
				comes = append(comes, strings.TrimSuffix(text, ", "))
			}
		}
		if got := strings.Join(comes, ", "); got != c.comes || lossesOf(p) != c.goes {
			t.Errorf("%s: %q comes, and %q goes", name, got, lossesOf(p))
		}
	}
}
