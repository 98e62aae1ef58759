package explain

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yamltree"
)

// source says which fields of the spec are rendered at, and under, a path of the config.
type source struct {
	path string
	// fields start with "node." for a node's own. In one that ends in a dot, the rest of the path follows.
	fields string
}

// sources is searched in order, for Talos's paths and then K3s's.
var sources = []source{
	{"machine.type", "node.role"},
	{"machine.token", "talos.secrets"},
	{"machine.ca", "talos.secrets"},
	{"machine.install.disk", "node.installDisk"},
	{"machine.install.image", "node.installImage node.schematic node.secureBoot node.platform talos.factory talos.version"},
	{"machine.kubelet.image", "kubernetes.version"},
	{"machine.kubelet.extraArgs", "node.kubelet.extraArgs."},
	{"machine.kubelet.extraConfig", "node.kubelet.extraConfig."},
	{"machine.kubelet.nodeIP", "node.kubelet.nodeIPSubnets"},
	{"machine.nodeLabels", "node.labels."},
	{"machine.nodeAnnotations", "node.annotations."},
	{"machine.nodeTaints", "node.taints."},
	{"machine.sysctls", "node.sysctls."},
	{"machine.kernel.modules", "node.kernelModules"},
	{"machine.env.http_proxy", "proxy.http"},
	{"machine.env.https_proxy", "proxy.https"},
	{"machine.env.no_proxy", "proxy"},
	{"machine.registries.mirrors", "mirrors"},
	{"machine.network.hostname", "node.name"},
	{"machine.network.nameservers", "node.nameservers"},
	{"machine.network.interfaces", "node.interfaces vip"},
	{"cluster.id", "talos.secrets"},
	{"cluster.secret", "talos.secrets"},
	{"cluster.token", "talos.secrets"},
	{"cluster.ca", "talos.secrets"},
	{"cluster.aggregatorCA", "talos.secrets"},
	{"cluster.serviceAccount", "talos.secrets"},
	{"cluster.secretboxEncryptionSecret", "talos.secrets"},
	{"cluster.aescbcEncryptionSecret", "talos.secrets"},
	{"cluster.etcd.ca", "talos.secrets"},
	{"cluster.clusterName", "name"},
	{"cluster.controlPlane.endpoint", "kubernetes.endpoint vip.address"},
	{"cluster.network.podSubnets", "kubernetes.podCIDRs"},
	{"cluster.network.serviceSubnets", "kubernetes.serviceCIDRs"},
	{"cluster.network.dnsDomain", "kubernetes.dnsDomain"},
	{"cluster.network.cni", "cilium"},
	{"cluster.apiServer.certSANs", "kubernetes.certSANs vip.address"},
	{"cluster.apiServer.image", "kubernetes.version"},
	{"cluster.controllerManager.image", "kubernetes.version"},
	{"cluster.scheduler.image", "kubernetes.version"},
	{"cluster.proxy.image", "kubernetes.version"},
	{"cluster.proxy.disabled", "cilium"},
	{"cluster.allowSchedulingOnControlPlanes", "kubernetes.scheduleOnControlPlanes"},
	{"cluster.extraManifests", "gatewayAPI.url gatewayAPI.version"},
	{"cluster.inlineManifests", "cilium"},
	{"HostnameConfig.hostname", "node.name"},
	{"ResolverConfig.nameservers", "node.nameservers"},
	{"LinkConfig", "node.interfaces."},
	{"DHCPv4Config", "node.interfaces."},
	{"Layer2VIPConfig", "vip"},
	{"RegistryMirrorConfig", "mirrors."},

	{"kubelet-arg", "node.k3sConfig.kubelet-arg node.kubelet.extraArgs"},
	{"node-name", "node.k3sConfig.node-name node.name"},
	{"tls-san", "node.k3sConfig.tls-san kubernetes.certSANs kubernetes.endpoint vip.address"},
	{"cluster-cidr", "kubernetes.podCIDRs"},
	{"service-cidr", "kubernetes.serviceCIDRs"},
	{"cluster-domain", "kubernetes.dnsDomain"},
}

// documentID is what a path starts with in a diff: nothing for the main document, else Kind or Kind/name.
func documentID(document *yamltree.Node) string {
	return strings.TrimSuffix(document.Get("kind").Text()+"/"+document.Get("name").Text(), "/")
}

func (e *explainer) fromConfig(path string) ([]Answer, error) {
	file, err := yamltree.Parse("", e.config)
	if err != nil {
		return nil, err
	}
	var answers []Answer
	for _, document := range file.Documents {
		id := documentID(document)
		inner, ok := within(path, id)
		if kind := document.Get("kind").Text(); path == kind {
			inner, ok = "", true
		}
		if n, rest := document.Find(inner); ok && rest == "" {
			answers = append(answers, e.leaves(document, inner, n)...)
		}
	}
	return answers, nil
}

// within returns the part of a path after a prefix.
func within(path, prefix string) (string, bool) {
	rest, ok := strings.CutPrefix(path, prefix)
	if prefix == "" || rest == "" {
		return rest, ok
	}
	return rest[1:], ok && (rest[0] == '.' || rest[0] == '/')
}

func join(parent, child string) string {
	return strings.Trim(parent+"."+child, ".")
}

func (e *explainer) leaves(document *yamltree.Node, inner string, n *yamltree.Node) (answers []Answer) {
	for _, entry := range n.Entries {
		answers = append(answers, e.leaves(document, join(inner, entry.Key), entry.Value)...)
	}
	if answers != nil {
		return answers
	}
	id := documentID(document)
	answer := Answer{Path: join(id, inner), Value: e.show(inner, n.JSON(true))}
	// Patches append to lists, so an index says nothing of where an item came from: all that fed the list are named.
	traced, isList := enclosingList(document, inner)
	found := append(e.patchesAt(id, traced), e.fieldsAt(join(id, traced))...)
	for i, reason := range found {
		verb := "set at "
		if isList || (i > 0 && !reason.patch && !found[0].patch && !reason.overridden) {
			verb = "from "
		}
		if reason.overridden || (i > 0 && found[0].patch && !isList) {
			verb = "overrides "
		}
		answer.Reasons = append(answer.Reasons, verb+reason.position.String()+" ("+reason.what+")")
	}
	if found == nil {
		answer.Reasons = []string{e.generated()}
	}
	return []Answer{answer}
}

func (e *explainer) generated() string {
	reason := "a generated default"
	if talos := e.cluster.Talos; talos != nil {
		reason += fmt.Sprintf(" of contract %s, which %s selects", talos.Contract, e.cluster.Position("talos.contract"))
	}
	for _, patch := range e.node.Patches {
		if patch.Sealed && strings.Contains(string(patch.YAML), "kind:") {
			reason += "; the encrypted " + patch.Position.File + " may change it"
		}
	}
	return reason
}

func enclosingList(document *yamltree.Node, path string) (string, bool) {
	prefix := ""
	for key := range strings.SplitSeq(path, ".") {
		prefix = join(prefix, key)
		if n, rest := document.Find(prefix); rest == "" && n.Kind == yamltree.List {
			return prefix, true
		}
	}
	return path, false
}

// reason is a line that has a say in a value.
type reason struct {
	position          clusters.Position
	what              string
	patch, overridden bool
}

// patchesAt returns the patches that name a path of a document, the last first.
func (e *explainer) patchesAt(id, path string) (found []reason) {
	for i, patch := range e.node.Patches {
		file, _ := yamltree.Parse("", patch.YAML)
		for j, document := range file.Documents {
			at := e.nodePath(fmt.Sprintf("patches.%d", i))
			if len(file.Documents) > 1 {
				at += fmt.Sprintf(".%d", j)
			}
			for _, inner := range mentions(document, id, path) {
				found = append([]reason{{position: e.cluster.Position(join(at, inner)), what: "patch", patch: true}}, found...)
			}
		}
	}
	return found
}

var (
	pointerEscapes = strings.NewReplacer("/", ".", "~1", "/", "~0", "~")
	lastIndex      = regexp.MustCompile(`/-$`)
)

// mentions returns where in one document of a patch a path is set.
func mentions(document *yamltree.Node, id, path string) (places []string) {
	if _, rest := document.Find(path); document.Kind == yamltree.Map && documentID(document) == id && rest == "" {
		return []string{path}
	}
	for i, operation := range document.Items {
		target := pointerEscapes.Replace(strings.TrimPrefix(lastIndex.ReplaceAllString(operation.Get("path").Text(), ""), "/"))
		_, inside := within(target, path)
		below, above := within(path, target)
		_, rest := operation.Get("value").Find(below)
		if id == "" && operation.Get("op").Text() != "test" && (inside || (above && rest == "")) {
			places = append(places, fmt.Sprint(i))
		}
	}
	return places
}

// fieldsAt returns the typed fields that are rendered at a path.
func (e *explainer) fieldsAt(path string) (found []reason) {
	match, rest := source{fields: "node.k3sConfig."}, path
	for _, s := range sources {
		if after, ok := within(path, s.path); ok {
			match, rest = s, after
			break
		}
	}
	for field := range strings.FieldsSeq(match.fields) {
		if strings.HasSuffix(field, ".") {
			field += rest
		}
		field, isOwn := strings.CutPrefix(field, "node.")
		lookUp := func() []clusters.Setting {
			if isOwn {
				return e.cluster.Settings(e.nodePath(field))
			}
			return e.cluster.Settings(field)
		}
		settings := lookUp()
		// A link's document has other keys than its entry in the spec, so its name has to do.
		if name, _, _ := strings.Cut(rest, "."); settings == nil && strings.Contains(path, "Config/") {
			field = strings.TrimSuffix(field, rest) + name
			settings = lookUp()
		}
		for i, setting := range settings {
			if settings[0].Value != nil {
				found = append(found, reason{position: setting.Position, what: field, overridden: i > 0})
			}
		}
	}
	return found
}
