package reconcile

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

type simulatedTalos struct {
	site *talosnode.Site
	// start, if set, is the spec that the machines start on.
	start string
	// era, if set, is one of those around Talos 1.14, and has its own start and changes.
	era *talosEra
	// alone makes it a cluster with one control plane.
	alone    bool
	hardware talosnode.Hardware
	// schematics are those that the factory knows, by their IDs.
	schematics map[string]string
}

// campaignBundle has certificates that are valid on virtual time, which starts with the year 2000.
var campaignBundle = sync.OnceValue(func() []byte {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	bundle, _ := secrets.NewBundle(secrets.NewFixedClock(start), config.TalosVersion1_6)
	text, _ := yaml.Marshal(bundle)
	return text
})

var campaignSecretbox = sync.OnceValue(func() []byte {
	var bundle secrets.Bundle
	_ = yaml.Unmarshal(campaignBundle(), &bundle)
	key, _ := base64.StdEncoding.DecodeString(bundle.Secrets.SecretboxEncryptionSecret)
	return key
})

func (d *simulatedTalos) name() string {
	if d.era != nil {
		return d.era.name()
	}
	return "Talos"
}

func (d *simulatedTalos) base() (string, []byte) {
	if d.start != "" {
		return d.start, campaignBundle()
	}
	return `talos: {version: v1.12.6, contract: v1.12, secrets: secrets.yaml}
kubernetes: {version: v1.34.3}
defaults: {installDisk: /dev/vda}
`, campaignBundle()
}

const needsReboot = "defaults: {patches: [{machine: {env: {A: b}}}]}"

// underAnyContract are changes that need no field which a contract has moved.
var underAnyContract = []change{
	{name: "label", layer: "defaults: {labels: {rack: a}}"},
	{name: "kubelet flag", layer: "defaults: {kubelet: {extraArgs: {max-pods: 250}}}"},
	{name: "network", layer: "defaults: {nameservers: [127.0.0.53]}"},
	{name: "firewall", layer: usualFirewall("2379-2380/tcp", fromCluster)},
	{name: "needs a reboot", layer: needsReboot},
	{name: "Kubernetes minor", major: true, layer: nextKubernetes},
}

func (d *simulatedTalos) changes() []change {
	if d.era != nil {
		return slices.Concat(underAnyContract, d.era.changes)
	}
	return slices.Concat(underAnyContract, nodeChanges, []change{
		{
			name:  "API server flag",
			layer: "controlPlanes: {patches: [{cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}}]}",
		},
		{name: "KubePrism", layer: "defaults: {patches: [{machine: {features: {kubePrism: {port: 7446}}}}]}"},
		{name: "Talos patch", major: true, layer: "talos: {version: v1.12.7}"},
		{name: "Talos minor", major: true, layer: "talos: {version: v1.13.7}"},
		fromTalos13("Talos patch from 1.13", "talos: {version: v1.13.8}"),
		fromTalos13("Talos minor from 1.13", "talos: {version: v1.14.0}"),
	})
}

// fromTalos13 first takes the cluster to the Talos that installs while it serves, which no revision tells.
func fromTalos13(name, layer string) change {
	return after("talos: {version: v1.13.7}", change{name: name, layer: layer})
}

// after makes a change once an earlier commit has been applied without faults.
func after(earlier string, c change) change {
	return change{name: c.name, major: true, breaks: true, nodes: func(s *simulation) {
		before := &schedule{t: s.t, simulation: s}
		before.commitLayer(earlier)
		_, err := before.applyWith(s.newLink("before"), Request{}, nil)
		s.must(err)
		s.founded = len(s.events.All())
		s.note("schedule", s.distribution.name())
		s.edit(c)
	}}
}

func (d *simulatedTalos) boot(s *simulation, node *specNode, config *machineconfig.NodeConfig) {
	if d.site == nil {
		d.site = &talosnode.Site{
			Cluster: s.cluster, RebootTime: simulatedReboot,
			Schematic: func(id string) ([]byte, bool) { return []byte(d.schematics[id]), d.schematics[id] != "" },
			Snapshot:  s.cluster.Snapshot,
		}
		s.data.Secretbox = campaignSecretbox()
	}
	machine := d.site.NewNode(node.name, node.address)
	machine.SetHardware(d.hardware)
	if node.machine = machine; config != nil {
		s.must(machine.StartConfigured(config.Files[0].Content))
		if d.holdsPlainSecret() && node.role == clusters.ControlPlane {
			s.must(machine.StoreSecret("identity"))
		}
		return
	}
	media := "v1.12.6"
	if d.era != nil {
		media = "v1.14.0"
	}
	s.must(machine.StartBlank(media))
	node.enroll(machine)
}

func (n *specNode) enroll(machine *talosnode.Node) {
	n.settings = fmt.Sprintf("enroll: {fingerprint: %q}", machine.Fingerprint())
}

func (*simulatedTalos) open(
	s *simulation, downloads *download.Client, redactor *redact.Redactor, l *link,
) (driver.Distribution, error) {
	return talos.Open(s.spec, s.rendered, downloads, redactor, talosNetwork{l})
}

func (d *simulatedTalos) compare(s *simulation, wanted machineconfig.NodeConfig, object *corev1.Node) string {
	machine := s.node(wanted.Node).machine.(*talosnode.Node)
	version, config := machine.Running()
	if machine.Fallback() == version {
		return "with no earlier Talos to fall back to"
	}
	kubelet, same := object.Status.NodeInfo.KubeletVersion, bytes.Equal(config, wanted.Files[0].Content)
	if d.holdsPlainSecret() && !same {
		same = sameButForTheFallback(s, config, wanted.Files[0].Content)
	}
	if version != s.spec.Talos.Version || kubelet != s.spec.Kubernetes.Version || !same {
		return fmt.Sprintf("on Talos %s with kubelet %s, and has the wanted config %t", version, kubelet, same)
	}
	return ""
}

// talosNetwork is the talos.Network of one run.
type talosNetwork struct{ *link }

func (n talosNetwork) Dial(address string, trust *tls.Config) (*client.Client, func(), error) {
	return n.node(address).machine.(*talosnode.Node).Dial(trust, n.toMachine), func() {}, nil
}

func (n talosNetwork) Handshake(_ context.Context, address string, trust *tls.Config) error {
	return n.pass(false, func() error { return n.node(address).machine.(*talosnode.Node).Handshake(trust) })
}
