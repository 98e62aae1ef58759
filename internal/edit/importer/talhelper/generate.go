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
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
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
		yamlnode.Set(c.Main(), yamlnode.String(images[i]), "machine", "install", "image")
		s.setMachine(c.Main(), n, contract)
		if contract.MultidocNetworkConfigSupported() {
			c = append(c, s.networkDocuments(c, n)...)
		} else {
			setLegacyNetwork(c.Main(), n)
		}
		s.setTemplatedMaps(c, n)
		s.setCluster(c.Main(), bundle)
		if err := s.Err(); err != nil {
			return nil, err
		}
		if configs[i], err = append(c, serviceDocuments(n)...).Normal(); err != nil {
			s.fail(n.entry, err.Error(), "")
		}
	}
	if err := s.Err(); err != nil || s.base == previous {
		return configs, err
	}
	return configs, s.raise(configs)
}

func (s *source) input(bundle *secrets.Bundle) (*generate.Input, error) {
	spec := s.draft.Spec
	contract, err := config.ParseContractFromVersion(yamlnode.Text(spec, "talos", "contract"))
	if err != nil {
		return nil, err
	}
	input, err := generate.NewInput(yamlnode.Text(s.root, "clusterName"), yamlnode.Text(s.root, "endpoint"),
		strings.TrimPrefix(yamlnode.Text(spec, "kubernetes", "version"), "v"),
		generate.WithVersionContract(contract),
		generate.WithSecretsBundle(bundle),
		generate.WithDNSDomain(cmp.Or(yamlnode.Text(s.root, "domain"), "cluster.local")),
		generate.WithAllowSchedulingOnControlPlanes(
			yamlnode.True(s.root, "allowSchedulingOnControlPlanes") ||
				yamlnode.True(s.root, "allowSchedulingOnMasters")),
	)
	if err != nil {
		return nil, err
	}
	input.AdditionalSubjectAltNames = yamlnode.Texts(s.root, "additionalApiServerCertSans")
	input.AdditionalMachineCertSANs = yamlnode.Texts(s.root, "additionalMachineCertSans")
	// talhelper's defaults are IPv4 even for an IPv6 endpoint.
	input.PodNet, input.ServiceNet = []string{"10.244.0.0/16"}, []string{"10.96.0.0/12"}
	if networks := yamlnode.Texts(s.root, "clusterPodNets"); len(networks) > 0 {
		input.PodNet = networks
	}
	if networks := yamlnode.Texts(s.root, "clusterSvcNets"); len(networks) > 0 {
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

func (s *source) setMachine(main *yamlnode.Node, n node, contract *config.VersionContract) {
	m := yamlnode.Get(main, "machine")
	yamlnode.Set(m, yamlnode.Get(n.entry, "installDisk"), "install", "disk")
	yamlnode.Set(m, yamlnode.Get(n.entry, "installDiskSelector"), "install", "diskSelector")
	if yamlnode.Text(m, "install", "disk") == "" && yamlnode.Get(m, "install", "diskSelector") == nil {
		s.fail(n.entry, "the node has neither installDisk nor installDiskSelector", "")
	}
	yamlnode.Append(m, yamlnode.Items(n.get("machineDisks")), "disks")
	yamlnode.Append(m, yamlnode.Items(n.get("kernelModules")), "kernel", "modules")
	yamlnode.Append(m, yamlnode.Items(n.get("machineFiles")), "files")
	yamlnode.Append(m, slices.Concat(n.lists("certSANs", "overrideMachineCertSANs")), "certSANs")
	yamlnode.Set(m, n.get("nodeTaints"), "nodeTaints")
	// Where the command line is not part of the image, the schematic's arguments are repeated for the installer.
	if !yamlnode.True(n.get("machineSpec"), "useUKI") && !contract.GrubUseUKICmdlineDefault() {
		arguments := yamlnode.Items(n.get("schematic"), "customization", "extraKernelArgs")
		yamlnode.Append(m, arguments, "install", "extraKernelArgs")
	}
}

func setLegacyNetwork(main *yamlnode.Node, n node) {
	if !yamlnode.True(n.entry, "ignoreHostname") {
		yamlnode.Set(main, yamlnode.Get(n.entry, "hostname"), "machine", "network", "hostname")
	}
	if yamlnode.True(n.get("disableSearchDomain")) {
		yamlnode.Set(main, yamlnode.Bool(true), "machine", "network", "disableSearchDomain")
	}
	yamlnode.Append(main, yamlnode.Items(n.get("nameservers")), "machine", "network", "nameservers")
	yamlnode.Append(main, yamlnode.Items(n.get("networkInterfaces")), "machine", "network", "interfaces")
}

// setTemplatedMaps sets labels and annotations. They replace the generated ones, and their templates
// see the config with the plain values alone.
func (s *source) setTemplatedMaps(c importer.Config, n node) {
	var templates [][2]string
	for _, field := range []string{"nodeLabels", "nodeAnnotations"} {
		values := n.get(field)
		if values != nil {
			yamlnode.Set(c.Main(), yamlnode.Map(), "machine", field)
		}
		for _, key := range yamlnode.Keys(values) {
			if value := yamlnode.Text(values, key); isTemplate(value) {
				templates = append(templates, [2]string{field, key})
			} else {
				yamlnode.Set(c.Main(), yamlnode.String(value), "machine", field, key)
			}
		}
	}
	if len(templates) == 0 {
		return
	}
	data, err := templateData(c)
	for _, t := range templates {
		template := yamlnode.Get(n.get(t[0]), t[1])
		output, secret := "", false
		if err == nil {
			output, secret, err = s.execute(template.Value, data)
		}
		if err != nil {
			s.failTemplate(template, err, secret || len(s.hidden[template]) > 0)
			return
		}
		if secret || len(s.hidden[template]) > 0 {
			s.draft.Vars.Hide(t[1], t[1], output)
		}
		s.note(nil, "the template of %q was run once, and its result is in the spec", t[1])
		yamlnode.Set(c.Main(), yamlnode.String(output), "machine", t[0], t[1])
	}
}

func (s *source) setCluster(main *yamlnode.Node, bundle *secrets.Bundle) {
	yamlnode.Set(main, yamlnode.Get(s.root, "cniConfig"), "cluster", "network", "cni")
	yamlnode.Append(main, yamlnode.Items(s.root, "inlineManifests"), "cluster", "inlineManifests")
	if key := bundle.Secrets.AESCBCEncryptionSecret; key != "" && s.base == previous {
		yamlnode.Set(main, yamlnode.String(key), "cluster", "aescbcEncryptionSecret")
	}
}

// document starts a Talos config document. name may be empty.
func document(kind, name string) *yamlnode.Node {
	n := yamlnode.At(yamlnode.String("v1alpha1"), "apiVersion")
	yamlnode.Set(n, yamlnode.String(kind), "kind")
	if name != "" {
		yamlnode.Set(n, yamlnode.String(name), "name")
	}
	return n
}

// serviceDocuments returns the firewall, extension service and volume documents, whose fields are Talos's own.
func serviceDocuments(n node) []*yamlnode.Node {
	var documents []*yamlnode.Node
	add := func(kind string, list *yamlnode.Node) {
		for _, item := range yamlnode.Items(list) {
			d := document(kind, "")
			d.Content = append(d.Content, item.Content...)
			documents = append(documents, d)
		}
	}
	if firewall := n.get("ingressFirewall"); firewall != nil {
		action := document("NetworkDefaultActionConfig", "")
		yamlnode.Set(action, cmp.Or(yamlnode.Get(firewall, "defaultAction"), yamlnode.String("accept")), "ingress")
		documents = append(documents, action)
		add("NetworkRuleConfig", yamlnode.Get(firewall, "rules"))
	}
	add("ExtensionServiceConfig", n.get("extensionServices"))
	add("VolumeConfig", n.get("volumes"))
	add("UserVolumeConfig", n.get("userVolumes"))
	return documents
}
