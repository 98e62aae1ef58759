package reconcile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	newContract    = "talos: {contract: v1.14}"
	oldContract    = "talos: {contract: v1.13}"
	allOfTalos14   = "talos: {version: v1.14.0, contract: v1.14}"
	nextKubernetes = "kubernetes: {version: v1.35.2}"
)

func document(kind, fields string) string {
	return fmt.Sprintf("{apiVersion: v1alpha1, kind: %s, %s}", kind, fields)
}

func patches(each ...string) string { return "{patches: [" + strings.Join(each, ", ") + "]}" }

var (
	noFallback    = "controlPlanes: " + patches(document(talosdoc.EncryptionKind, "config: {resources: []}"))
	etcdPartition = document("VolumeConfig", "name: ETCD, provisioning: {minSize: 1GiB, maxSize: 2GiB}")
	// mixedForms has a document for two components, and keeps the old fields for the others.
	mixedForms = "controlPlanes: " + patches("{cluster: {scheduler: {$patch: delete}}}",
		document(talosdoc.SchedulerKind, "image: 'registry.k8s.io/kube-scheduler:${{ kubernetes.version }}'")) +
		"\nworkers: " + patches("{machine: {kubelet: {$patch: delete}}}",
		document(talosdoc.KubeletKind, "image: 'ghcr.io/siderolabs/kubelet:${{ kubernetes.version }}'"))
	addedDocuments = change{name: "documents of 1.14", layer: "defaults: " + patches(
		document("SysctlConfig", "params: {vm.swappiness: '1'}"), document("KernelModuleConfig", "name: drbd"))}
)

// talosEra is a cluster on its way to contract v1.14, and the commits that it may get there.
type talosEra struct {
	version, contract string
	changes           []change
}

var (
	beforeTalos14 = &talosEra{"v1.13.7", "v1.13", []change{
		{name: "Talos and the contract", major: true, layer: allOfTalos14},
		{name: "Talos, the contract and Kubernetes", major: true, layer: allOfTalos14 + "\n" + nextKubernetes},
		{name: "Talos and its documents", major: true, layer: "talos: {version: v1.14.0}\n" + addedDocuments.layer},
	}}
	onOldContract = &talosEra{"v1.14.0", "v1.13", []change{
		addedDocuments,
		{name: "the contract", major: true, layer: newContract},
		{name: "the contract and Kubernetes", major: true, layer: newContract + "\n" + nextKubernetes},
		{name: "the contract and a Talos patch", major: true, layer: "talos: {version: v1.14.1, contract: v1.14}"},
		{name: "mixed forms and Kubernetes", major: true, layer: mixedForms + "\n" + nextKubernetes},
		{name: "the contract and a new control plane", major: true, layer: newContract, nodes: replaceCP1},
		after(newContract, change{name: "the contract's revert", layer: oldContract}),
		after(newContract, change{name: "a new control plane after the move", nodes: replaceCP1}),
	}}
	onNewContract = &talosEra{"v1.14.0", "v1.14", slices.Concat(nodeChanges, []change{
		addedDocuments,
		{
			name:  "API server document",
			layer: "controlPlanes: " + patches(document(talosdoc.APIServerKind, "extraArgs: {event-ttl: 2h}")),
		},
		{
			name:  "kube-proxy document",
			layer: "controlPlanes: " + patches(document(talosdoc.ProxyKind, "config: {conntrack: {min: 1}}")),
		},
		{name: "KubePrism document", layer: "defaults: " + patches(document(talosdoc.KubePrismKind, "port: 7446"))},
		{name: "Talos patch under the new contract", major: true, layer: "talos: {version: v1.14.1}"},
	})}
	talosEras = []*talosEra{beforeTalos14, onOldContract, onNewContract}
)

func replaceCP1(s *simulation) {
	s.node("cp1").state = clusters.Absent
	s.distribution.boot(s, s.addNode("cp4"), nil)
}

func (e *talosEra) name() string { return fmt.Sprintf("Talos %s under %s", e.version, e.contract) }

func (e *talosEra) lab() *simulatedTalos {
	return &simulatedTalos{era: e, start: fmt.Sprintf(`talos: {version: %s, contract: %s, secrets: secrets.yaml}
kubernetes: {version: v1.34.3}
defaults: {installDisk: /dev/vda}
`, e.version, e.contract)}
}

// holdsPlainSecret is true for a cluster in which no API server gets ready without the provider identity.
func (d *simulatedTalos) holdsPlainSecret() bool { return d.era != nil && d.era.contract != "v1.14" }

// sameButForTheFallback reports whether a config is the rendered one, with identity as its last provider.
func sameButForTheFallback(s *simulation, running, rendered []byte) bool {
	documents, err := talosdoc.Parse(rendered)
	s.must(err)
	for _, entry := range yamlnode.Items(documents.Get(talosdoc.EncryptionKind + ".config.resources")) {
		yamlnode.Append(entry, []*yamlnode.Node{yamlnode.At(yamlnode.Map(), "identity")}, "providers")
	}
	kept, err := documents.Encode()
	s.must(err)
	want, err := confdiff.Canonical(kept)
	s.must(err)
	got, err := confdiff.Canonical(running)
	s.must(err)
	return got == want
}
