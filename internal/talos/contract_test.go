package talos

import (
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

const (
	onTalos13     = "talos: {version: v1.13.7, contract: v1.13}\n"
	onOldContract = "talos: {version: v1.14.0, contract: v1.13}\n"
	onNewContract = "talos: {version: v1.14.0, contract: v1.14}\n"
)

func withDocument(kind, fields string) string {
	return "defaults: {patches: [{apiVersion: v1alpha1, kind: " + kind + ", " + fields + "}]}\n"
}

func TestWhatADocumentLoses(t *testing.T) {
	group := func(match string) string {
		return withDocument("LVMVolumeGroupConfig", "name: pool, provisioning: {volumeSelector: {match: '"+match+"'}}")
	}
	const (
		partition = "name: ETCD, provisioning: {minSize: 1GiB, maxSize: 2GiB}"
		encrypted = ", encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}"
		pool      = "data each disk that LVMVolumeGroupConfig/pool selects"
		secure    = "defaults: {secureBoot: true, installDisk: null}\n"
	)
	etcd, disks := withDocument("VolumeConfig", partition), group("disk.rotational")
	for name, c := range map[string]struct{ before, after, want string }{
		"a new group":        {"", disks, pool},
		"another selector":   {disks, group("!disk.rotational"), pool},
		"a group that goes":  {disks, "", ""},
		"a group that stays": {disks, disks + "mirrors: {a.test: [https://m.test]}", ""},
		"no scheduler":       {"", withDocument(talosdoc.SchedulerKind, "enabled: false"), "capability kube-scheduler"},
		"etcd's encryption":  {etcd, withDocument("VolumeConfig", partition+encrypted), "data the volume ETCD"},
	} {
		p, steps := proposeSteps(t, between(t, onNewContract+c.before, onNewContract+c.after))
		if got := lossesOf(p); got != c.want || steps == "" {
			t.Errorf("%s: %q loses %q, want %q", name, steps, got, c.want)
		}
	}
	// Without an install document, no config names the installer.
	for factory, want := range map[string]string{"": "", ", factory: 'https://other.test'": "capability Secure Boot"} {
		next := "talos: {version: v1.14.1, contract: v1.14" + factory + "}\n"
		if p, _ := proposeSteps(t, between(t, onNewContract+secure, next+secure)); lossesOf(p) != want {
			t.Errorf("%s loses %q, want %q", next, lossesOf(p), want)
		}
	}
}

func TestASystemVolumeStaysWhereItIs(t *testing.T) {
	volume := func(fields string) string { return onNewContract + withDocument("VolumeConfig", "name: LOG, "+fields) }
	small, large := volume("provisioning: {maxSize: 2GiB}"), volume("provisioning: {maxSize: 4GiB}")
	for _, c := range []struct{ before, after, want string }{
		{onNewContract, small, "move LOG of cp1 to a partition"},
		{onTalos13, small, "move LOG of cp1 to a partition"},
		{small, onNewContract, "move LOG of cp1 off a partition"},
		{small, large, ""},
		{onNewContract, volume("provisioning: {}"), ""},
	} {
		p, _ := proposeSteps(t, between(t, c.before, c.after))
		var got string
		for _, blocker := range p.Blockers {
			got += blocker.Name + ": " + blocker.Message
		}
		if !strings.Contains(got, c.want) || strings.HasPrefix(got, "system-volume") != (c.want != "") {
			t.Errorf("%s to %s: got %q", c.before, c.after, got)
		}
	}
}

// A config that leaves the kubelet's image to Talos becomes one that must name it.
func TestAnImageThatWasLeftToTalosIsHeldToo(t *testing.T) {
	p := between(t, onOldContract+"defaults: {patches: [{machine: {kubelet: {image: {$patch: delete}}}}]}",
		onNewContract+"kubernetes: {version: v1.35.2}")
	r := p.readings[0]
	held, err := r.wanted.with(p.heldImages(r))
	if err != nil {
		t.Fatal(err)
	}
	if got := held.text(talosdoc.KubeletKind + ".image"); got != "ghcr.io/siderolabs/kubelet:v1.34.3" {
		t.Errorf("got %q", got)
	}
	if conflicts := held.documents.Conflicts(); len(conflicts) > 0 {
		t.Errorf("it conflicts with %s", conflicts[0].Field)
	}
}

// The installer of Talos 1.14 refuses a machine.install without a disk, which the old Talos cannot get as a document.
func TestAnUpgradeGetsItsDiskFromTheInstallDocument(t *testing.T) {
	p, steps := proposeSteps(t, between(t, onTalos13+"defaults: {installDisk: null}", onNewContract))
	if steps != "configure upgrade+reboot configure+reboot apply" || len(p.Blockers) > 0 ||
		len(p.Tasks[0].Changes) != 1 || p.Tasks[0].Changes[0].Path != "machine.install.disk" {
		t.Errorf("got %q, first %+v, and %+v", steps, p.Tasks[0].Changes, p.Blockers)
	}
}

func TestEitherFormIsReadAlike(t *testing.T) {
	const settings = `defaults: {labels: {rack: a}, kubelet: {nodeIPSubnets: [192.0.2.0/24]}}
kubernetes: {scheduleOnControlPlanes: true}`
	r := between(t, onOldContract+settings, onNewContract+settings).readings[0]
	old, moved := r.stored.active, r.wanted
	for _, path := range []talosdoc.Path{
		"cluster.id", "machine.install.disk", talosdoc.InstallImage, talosdoc.UseImagesCmdline,
		"machine.nodeLabels.rack", "machine.kubelet.nodeIP.validSubnets", "machine.features.kubePrism.port",
	} {
		want, got := strings.Join(scalarsIn(old.get(path)), " "), strings.Join(scalarsIn(moved.get(path)), " ")
		if got != want || want == "" || moved.documents.Get(path) != nil {
			t.Errorf("%s: got %q, want %q from a document", path, got, want)
		}
	}
}
