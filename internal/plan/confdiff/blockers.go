package confdiff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// secretGuards block a change to the secrets that hold a cluster together.
var secretGuards = []struct {
	name, hint string
	paths      []string
}{
	{
		"ca", "restore the secrets bundle; to rotate a CA, run talosctl rotate-ca and then update the bundle",
		[]string{
			"machine.ca", "machine.acceptedCAs", "cluster.ca", "cluster.acceptedCAs",
			"cluster.aggregatorCA", "cluster.serviceAccount", "cluster.etcd.ca",
		},
	},
	{
		"token", "restore the secrets bundle; nodes with different tokens cannot join or find each other",
		[]string{"machine.token", "cluster.token", "cluster.id", "cluster.secret"},
	},
	{
		"encryption-key", "restore the key; without it the API server cannot read the Secrets that it has stored",
		[]string{"cluster.secretboxEncryptionSecret", "cluster.aescbcEncryptionSecret"},
	},
}

// settingGuards block a change to what a running node cannot change safely.
var settingGuards = []struct {
	name, what, hint string
	read             func(config) string
}{
	{"role", "the role", "remove the node with state: absent, then add it again in its new role", role},
	{"hostname", "the hostname", "it would join as a new Node; to keep an automatic name, set setHostname: false", hostname},
	{"cni", "the CNI", "pods lose their network until the new CNI runs and they are recreated", setting("cluster.network.cni.name", constants.FlannelCNI)},
	{"endpoint", "the Kubernetes endpoint", "it issues the service account tokens, so those in use stop working", setting("cluster.controlPlane.endpoint", "")},
	{"cidr", "the pod CIDR", "existing pods keep their addresses", setting("cluster.network.podSubnets", constants.DefaultIPv4PodNet)},
	{"cidr", "the service CIDR", "existing Services keep their addresses", setting("cluster.network.serviceSubnets", constants.DefaultIPv4ServiceNet)},
	{"dns-domain", "the DNS domain", "running pods keep resolving the old one", setting("cluster.network.dnsDomain", constants.DefaultDNSDomain)},
}

func blockers(before, after config, r *redact.Redactor) []plan.Blocker {
	var found []plan.Blocker
	d := differ{redactor: r}
	for _, guard := range settingGuards {
		old, wanted := guard.read(before), guard.read(after)
		if old == wanted {
			continue
		}
		message := guard.what + " changes"
		if !d.sensitive(fromGo(old)) && !d.sensitive(fromGo(wanted)) {
			message += redact.URLs(fmt.Sprintf(" from %s to %s", old, wanted))
		}
		found = append(found, plan.Blocker{Name: guard.name, Message: message, Hint: guard.hint})
	}
	for _, guard := range secretGuards {
		var changed []string
		for _, path := range guard.paths {
			old, wanted := before.main().get(path), after.main().get(path)
			if role(before) != role(after) {
				// A worker holds no keys, and that is not a second reason.
				if old == nil || wanted == nil {
					continue
				}
				old, wanted = cmp.Or(old.field("crt"), old), cmp.Or(wanted.field("crt"), wanted)
			}
			if !old.equal(wanted) {
				changed = append(changed, path)
			}
		}
		if len(changed) > 0 {
			found = append(found, plan.Blocker{Name: guard.name, Message: "a change to " + strings.Join(changed, ", "), Hint: guard.hint})
		}
	}
	return append(found, lockedVolumes(before, after, r)...)
}

func role(c config) string {
	switch written := c.main().text("machine.type"); written {
	case "init":
		return "controlplane"
	case "join":
		return "worker"
	default:
		return written
	}
}

func hostname(c config) string {
	return cmp.Or(c.text("HostnameConfig.hostname"), c.main().text("machine.network.hostname"), "an automatic one")
}

func setting(path, fallback string) func(config) string {
	return func(c config) string {
		var values []string
		c.main().get(path).walk(func(t *tree) {
			if t.is(text) {
				values = append(values, t.value)
			}
		})
		return cmp.Or(strings.Join(values, ", "), fallback)
	}
}

// lockedVolumes blocks a change that leaves an encrypted volume none of its keys.
func lockedVolumes(before, after config, r *redact.Redactor) []plan.Blocker {
	var found []plan.Blocker
	old, wanted := volumeKeys(before), volumeKeys(after)
	for _, volume := range slices.Sorted(maps.Keys(old)) {
		keys, stays := wanted[volume]
		isSystem := volume == constants.StatePartitionLabel || volume == constants.EphemeralPartitionLabel
		if len(old[volume]) == 0 || !stays && !isSystem ||
			slices.ContainsFunc(keys, func(key string) bool { return slices.Contains(old[volume], key) }) {
			continue
		}
		found = append(found, plan.Blocker{
			Name:    "encryption-key",
			Message: r.Text(fmt.Sprintf("no key that opens the volume %s would remain", volume)),
			Hint:    "add the new key in another slot, reboot, and then remove the old one",
		})
	}
	return found
}

// volumeKeys returns what identifies each key of each volume, in the legacy form or in a document.
func volumeKeys(c config) map[string][]string {
	volumes := map[string][]string{}
	add := func(volume string, keys *tree) {
		found := volumes[volume]
		for _, key := range keys.children() {
			found = append(found, fmt.Sprint(key.text("slot"), key.field("static").canonical(),
				key.field("nodeID") != nil, key.field("tpm") != nil, key.field("kms") != nil))
		}
		volumes[volume] = found
	}
	legacy := c.main().get("machine.systemDiskEncryption")
	for _, name := range keysOf(legacy) {
		add(strings.ToUpper(name), legacy.field(name).field("keys"))
	}
	for id, document := range c.fields {
		if under(id, volumeKinds...) {
			add(strings.TrimPrefix(id, "VolumeConfig/"), document.get("encryption.keys"))
		}
	}
	return volumes
}
