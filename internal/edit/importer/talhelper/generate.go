package talhelper

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/tree"
)

// generate returns the config that talhelper gives each node before any patch, and sets the nodes' images.
func (s *source) generate(nodes []node, bundle *secrets.Bundle) ([]importer.Config, error) {
	images, err := s.chooseImages(nodes)
	if err != nil {
		return nil, err
	}
	input, err := s.input(bundle)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.options.Path, err)
	}
	configs := make([]importer.Config, len(nodes))
	for i, n := range nodes {
		c, err := baseConfig(input, n.Role)
		if err != nil {
			return nil, err
		}
		contract := input.Options.VersionContract
		tree.Set(c.Main(), tree.Text(images[i]), "machine", "install", "image")
		s.setMachine(c.Main(), n, contract)
		if contract.MultidocNetworkConfigSupported() {
			c = append(c, s.networkDocuments(c, n)...)
		} else {
			setLegacyNetwork(c.Main(), n)
		}
		s.setTemplatedMaps(c, n)
		s.setCluster(c.Main(), bundle)
		if err := s.err(); err != nil {
			return nil, err
		}
		if configs[i], err = append(c, serviceDocuments(n)...).Normal(); err != nil {
			s.fail(n.entry, err.Error(), "")
		}
	}
	return configs, s.err()
}

func (s *source) input(bundle *secrets.Bundle) (*generate.Input, error) {
	spec := s.draft.Spec
	contract, err := config.ParseContractFromVersion(tree.Value(spec, "talos", "contract"))
	if err != nil {
		return nil, err
	}
	input, err := generate.NewInput(tree.Value(s.root, "clusterName"), tree.Value(s.root, "endpoint"),
		strings.TrimPrefix(tree.Value(spec, "kubernetes", "version"), "v"),
		generate.WithVersionContract(contract),
		generate.WithSecretsBundle(bundle),
		generate.WithDNSDomain(cmp.Or(tree.Value(s.root, "domain"), "cluster.local")),
		generate.WithAllowSchedulingOnControlPlanes(
			tree.True(s.root, "allowSchedulingOnControlPlanes") || tree.True(s.root, "allowSchedulingOnMasters")),
	)
	if err != nil {
		return nil, err
	}
	input.AdditionalSubjectAltNames = tree.Values(tree.Get(s.root, "additionalApiServerCertSans"))
	input.AdditionalMachineCertSANs = tree.Values(tree.Get(s.root, "additionalMachineCertSans"))
	// talhelper's defaults are IPv4 even for an IPv6 endpoint.
	input.PodNet, input.ServiceNet = []string{"10.244.0.0/16"}, []string{"10.96.0.0/12"}
	if networks := tree.Values(tree.Get(s.root, "clusterPodNets")); len(networks) > 0 {
		input.PodNet = networks
	}
	if networks := tree.Values(tree.Get(s.root, "clusterSvcNets")); len(networks) > 0 {
		input.ServiceNet = networks
	}
	return input, nil
}

func baseConfig(input *generate.Input, role clusters.Role) (importer.Config, error) {
	machineType := machine.TypeWorker
	if role == clusters.ControlPlane {
		machineType = machine.TypeControlPlane
	}
	generated, err := input.Config(machineType)
	if err != nil {
		return nil, err
	}
	data, err := generated.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
	if err != nil {
		return nil, err
	}
	return importer.ParseConfig(data)
}

func (s *source) setMachine(main *tree.Node, n node, contract *config.VersionContract) {
	m := tree.Get(main, "machine")
	tree.Set(m, tree.Get(n.entry, "installDisk"), "install", "disk")
	tree.Set(m, tree.Get(n.entry, "installDiskSelector"), "install", "diskSelector")
	if tree.Value(m, "install", "disk") == "" && tree.Get(m, "install", "diskSelector") == nil {
		s.fail(n.entry, "the node has neither installDisk nor installDiskSelector", "")
	}
	tree.Append(m, tree.Items(n.get("machineDisks")), "disks")
	tree.Append(m, tree.Items(n.get("kernelModules")), "kernel", "modules")
	tree.Append(m, tree.Items(n.get("machineFiles")), "files")
	tree.Append(m, slices.Concat(n.lists("certSANs", "overrideMachineCertSANs")), "certSANs")
	tree.Set(m, n.get("nodeTaints"), "nodeTaints")
	// Where the command line is not part of the image, the schematic's arguments are repeated for the installer.
	if !tree.True(n.get("machineSpec"), "useUKI") && !contract.GrubUseUKICmdlineDefault() {
		tree.Append(m, tree.Items(tree.Get(n.get("schematic"), "customization", "extraKernelArgs")), "install", "extraKernelArgs")
	}
}

func setLegacyNetwork(main *tree.Node, n node) {
	if !tree.True(n.entry, "ignoreHostname") {
		tree.Set(main, tree.Get(n.entry, "hostname"), "machine", "network", "hostname")
	}
	if tree.True(n.get("disableSearchDomain")) {
		tree.Set(main, tree.Bool(true), "machine", "network", "disableSearchDomain")
	}
	tree.Append(main, tree.Items(n.get("nameservers")), "machine", "network", "nameservers")
	tree.Append(main, tree.Items(n.get("networkInterfaces")), "machine", "network", "interfaces")
}

// setTemplatedMaps sets labels and annotations. They replace the generated ones, and their templates
// see the config with the plain values alone.
func (s *source) setTemplatedMaps(c importer.Config, n node) {
	var templates [][2]string
	for _, field := range []string{"nodeLabels", "nodeAnnotations"} {
		values := n.get(field)
		if values != nil {
			tree.Set(c.Main(), tree.Map(), "machine", field)
		}
		for _, key := range tree.Keys(values) {
			if value := tree.Value(values, key); isTemplate(value) {
				templates = append(templates, [2]string{field, key})
			} else {
				tree.Set(c.Main(), tree.Text(value), "machine", field, key)
			}
		}
	}
	if len(templates) == 0 {
		return
	}
	data, err := templateData(c)
	for _, t := range templates {
		template := tree.Get(n.get(t[0]), t[1])
		output, secret := "", false
		if err == nil {
			output, secret, err = s.execute(template.Value, data)
		}
		if err != nil {
			s.fail(template, s.templateError(err, len(s.hidden[template]) > 0), "")
			return
		}
		if secret || len(s.hidden[template]) > 0 {
			s.draft.Vars.Hide(t[1], t[1], output)
		}
		s.note(nil, "the template of %q was run once, and its result is in the spec", t[1])
		tree.Set(c.Main(), tree.Text(output), "machine", t[0], t[1])
	}
}

func (s *source) templateError(err error, secret bool) string {
	if secret || s.draft.Vars.Holds(err.Error()) {
		return "the Go template fails; its message is withheld, since it may quote an encrypted value"
	}
	return "the Go template fails: " + strings.TrimPrefix(err.Error(), "template: :")
}

func (s *source) setCluster(main *tree.Node, bundle *secrets.Bundle) {
	tree.Set(main, tree.Get(s.root, "cniConfig"), "cluster", "network", "cni")
	tree.Append(main, tree.Items(tree.Get(s.root, "inlineManifests")), "cluster", "inlineManifests")
	if key := bundle.Secrets.AESCBCEncryptionSecret; key != "" {
		tree.Set(main, tree.Text(key), "cluster", "aescbcEncryptionSecret")
	}
}

// document starts a Talos config document. name may be empty.
func document(kind, name string) *tree.Node {
	n := tree.At(tree.Text("v1alpha1"), "apiVersion")
	tree.Set(n, tree.Text(kind), "kind")
	if name != "" {
		tree.Set(n, tree.Text(name), "name")
	}
	return n
}

// serviceDocuments returns the firewall, extension service and volume documents, whose fields are Talos's own.
func serviceDocuments(n node) []*tree.Node {
	var documents []*tree.Node
	add := func(kind string, list *tree.Node) {
		for _, item := range tree.Items(list) {
			d := document(kind, "")
			d.Content = append(d.Content, item.Content...)
			documents = append(documents, d)
		}
	}
	if firewall := n.get("ingressFirewall"); firewall != nil {
		action := document("NetworkDefaultActionConfig", "")
		tree.Set(action, cmp.Or(tree.Get(firewall, "defaultAction"), tree.Text("accept")), "ingress")
		documents = append(documents, action)
		add("NetworkRuleConfig", tree.Get(firewall, "rules"))
	}
	add("ExtensionServiceConfig", n.get("extensionServices"))
	add("VolumeConfig", n.get("volumes"))
	add("UserVolumeConfig", n.get("userVolumes"))
	return documents
}
