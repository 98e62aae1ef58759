package talosdoc

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Move says where a field of the main document is in the documents of Talos 1.14.
type Move struct {
	// Old has Any for the item of a list, each of which became a document.
	Old, New Path
	spelling spelling
}

// Kind is that of the new document.
func (m Move) Kind() string {
	kind, _ := m.New.Split()
	return kind
}

// spelling says how a value changes as it moves.
type spelling int

const (
	same spelling = iota
	// negated turns disabled into enabled.
	negated
	// unwrapped turns the base64 of PEM into PEM.
	unwrapped
	// reshaped is left to the successor's own functions.
	reshaped
)

const pemStart = "-----BEGIN "

// toNew and toOld leave alone what is no PEM, such as a placeholder for an encrypted value.
func (s spelling) toNew(value *yaml.Node) *yaml.Node {
	switch {
	case value == nil:
	case s == negated:
		return yamlnode.Bool(!yamlnode.True(value))
	case s == unwrapped:
		text, err := base64.StdEncoding.DecodeString(value.Value)
		if err == nil && strings.Contains(string(text), pemStart) {
			return yamlnode.String(string(text))
		}
	}
	return value
}

func (s spelling) toOld(value *yaml.Node) *yaml.Node {
	switch {
	case value == nil:
	case s == negated:
		return s.toNew(value)
	case s == unwrapped && strings.Contains(value.Value, pemStart):
		return yamlnode.String(base64.StdEncoding.EncodeToString([]byte(value.Value)))
	}
	return value
}

// successor is a kind of Talos 1.14 that takes over from fields of the main document.
type successor struct {
	kind  string
	moves []Move
	// refuses are the fields beside which a node refuses the kind, even if they are empty. Without any, both forms
	// count.
	refuses []Path
	// switches is true if the document's absence turns something off.
	switches bool
	// follows names a kind that brings this one's form with it: beside it, this one's absence says something too.
	follows string
	// raise and fold do what the moves cannot say. Both run after the moves.
	raise func(*raising)
	fold  func(main, document *yaml.Node)
}

// keys pairs fields that differ only in where they are. A key is "old>new" if it was renamed too.
func keys(old, kind Path, keys ...string) (moves []Move) {
	for _, key := range keys {
		before, after, renamed := strings.Cut(key, ">")
		if !renamed {
			after = before
		}
		moves = append(moves, Move{Old: old + "." + Path(before), New: kind + "." + Path(after)})
	}
	return moves
}

func keyPair(old, kind Path) []Move {
	return []Move{
		{old + ".crt", kind + ".issuingCA.cert", unwrapped}, {old + ".key", kind + ".issuingCA.key", unwrapped},
	}
}

// successors is filled in by init, since its functions read it.
var successors []*successor

func init() {
	successors = []*successor{
		{
			kind: DiscoveryServiceKind, refuses: []Path{"cluster.discovery"}, switches: true,
			follows: "DiscoveryIdentityConfig",
			moves: []Move{
				{"cluster.discovery.enabled", DiscoveryServiceKind, reshaped},
				{"cluster.discovery.registries.service.endpoint", DiscoveryServiceKind + ".endpoint", reshaped},
			},
			raise: raiseDiscovery, fold: foldDiscovery,
		},
		{
			kind: "DiscoveryIdentityConfig", refuses: []Path{"cluster.id", "cluster.secret"},
			moves: keys("cluster", "DiscoveryIdentityConfig", "id>clusterID", "secret>clusterSecret"),
		},
		{
			kind: InstallKind, refuses: []Path{"machine.install"},
			moves: append(keys("machine.install", InstallKind, "image>installer.image", "wipe>provisioning.wipe"),
				Move{"machine.install.disk", InstallDiskSelector, reshaped},
				Move{"machine.install.diskSelector", InstallDiskSelector, reshaped}),
			raise: raiseInstall, fold: foldInstall,
		},
		{
			kind: ResolverKind, refuses: []Path{"machine.features.hostDNS"},
			moves: keys("machine.features.hostDNS", ResolverKind+".hostDNS",
				"enabled", "forwardKubeDNSToHost", "resolveMemberNames"),
		},
		{kind: "SysctlConfig", moves: keys("machine", "SysctlConfig", "sysctls>params")},
		{kind: "SysfsConfig", moves: keys("machine", "SysfsConfig", "sysfs>params")},
		{kind: "UdevRulesConfig", moves: keys("machine.udev", "UdevRulesConfig", "rules")},
		{
			kind: ModuleKind, switches: true,
			moves: keys("machine.kernel.modules.*", ModuleKind, "name", "parameters"),
		},
		{
			kind: "CRIBaseRuntimeSpecConfig", refuses: []Path{"machine.baseRuntimeSpecOverrides"},
			moves: keys("machine", "CRIBaseRuntimeSpecConfig", "baseRuntimeSpecOverrides>overrides"),
		},
		{
			kind: "ImageCacheConfig", refuses: []Path{"machine.features.imageCache"}, switches: true,
			moves: keys("machine.features.imageCache", "ImageCacheConfig", "localEnabled>local.enabled"),
		},

		{
			kind: ClusterKind, refuses: []Path{"cluster.clusterName", "cluster.controlPlane.endpoint"},
			moves: keys("cluster", ClusterKind, "clusterName", "controlPlane.endpoint>endpoint"),
		},
		{
			kind: NodeKind,
			refuses: []Path{
				"machine.nodeLabels", "machine.nodeAnnotations", "machine.nodeTaints", "machine.kubelet.nodeIP",
				"machine.kubelet.registerWithFQDN", "machine.kubelet.skipNodeRegistration",
				"cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters",
			},
			moves: slices.Concat(
				keys("machine", NodeKind, "nodeLabels>labels", "nodeAnnotations>annotations", "nodeTaints>taints"),
				keys("machine.kubelet", NodeKind, "nodeIP.validSubnets", "registerWithFQDN", "skipNodeRegistration"),
				[]Move{
					{"cluster.allowSchedulingOnControlPlanes", NodeKind + ".taints", reshaped},
					{"cluster.allowSchedulingOnMasters", NodeKind + ".taints", reshaped},
				}),
			raise: raiseNode, fold: foldNode,
		},
		{
			kind: KubeletKind, refuses: []Path{"machine.kubelet"},
			moves: keys("machine.kubelet", KubeletKind,
				"image", "extraConfig>config", "extraArgs", "clusterDNS", "defaultRuntimeSeccompProfileEnabled"),
			raise: raiseKubelet, fold: foldKubelet,
		},
		{
			kind: "KubeCredentialProviderConfig", refuses: []Path{"machine.kubelet"}, switches: true,
			moves: keys("machine.kubelet", "KubeCredentialProviderConfig", "credentialProviderConfig>configuration"),
		},
		{
			kind: NetworkKind, refuses: []Path{"cluster.network"},
			moves: keys("cluster.network", NetworkKind, "dnsDomain", "podSubnets", "serviceSubnets"),
			fold:  foldNetwork,
		},
		{
			kind: CAKind, refuses: []Path{"cluster.ca"},
			moves: append(keyPair("cluster.ca", CAKind),
				Move{"cluster.acceptedCAs", CAKind + ".acceptedCAs", reshaped}),
			raise: raiseCA, fold: foldCA,
		},
		{
			kind: KubePrismKind, refuses: []Path{"machine.features.kubePrism"}, switches: true, follows: ClusterKind,
			moves: append(keys("machine.features.kubePrism", KubePrismKind, "port"),
				Move{"machine.features.kubePrism.enabled", KubePrismKind, reshaped}),
			raise: raiseKubePrism, fold: switchOn("machine.features.kubePrism.enabled"),
		},

		{
			kind: "KubeAggregatorCAConfig", refuses: []Path{"cluster.aggregatorCA"},
			moves: keyPair("cluster.aggregatorCA", "KubeAggregatorCAConfig"),
		},
		{
			kind: AdmissionKind, refuses: []Path{"cluster.apiServer.admissionControl"}, switches: true,
			moves: keys("cluster.apiServer.admissionControl.*", AdmissionKind, "name", "configuration"),
		},
		{
			kind: "KubeAuditPolicyConfig", refuses: []Path{"cluster.apiServer.auditPolicy"},
			moves: keys("cluster.apiServer", "KubeAuditPolicyConfig", "auditPolicy>configuration"),
		},
		{
			// Talos checks for the admission plugins here, and lets the documents win over authorizationConfig.
			kind: AuthorizerKind, refuses: []Path{"cluster.apiServer.admissionControl"}, follows: APIServerKind,
			moves: keys("cluster.apiServer.authorizationConfig.*", AuthorizerKind, "name", "type", "webhook"),
			raise: raiseAuthorizers,
		},
		{
			kind: EncryptionKind, refuses: []Path{secretboxKey, aescbcKey},
			moves: []Move{
				{secretboxKey, EncryptionKind + ".config", reshaped}, {aescbcKey, EncryptionKind + ".config", reshaped},
			},
			raise: raiseEncryption,
		},
		{
			kind: ServiceAccountKind, refuses: []Path{"cluster.serviceAccount"},
			moves: []Move{{"cluster.serviceAccount.key", ServiceAccountKind + ".issuer.privateKey", unwrapped}},
			raise: raiseIssuer,
		},
		{
			kind: APIServerKind, refuses: []Path{"cluster.apiServer", "cluster.controlPlane.localAPIServerPort"},
			moves: slices.Concat(
				keys("cluster.apiServer", APIServerKind,
					"image", "extraArgs", "env", "resources", "certSANs>certExtraSANs"),
				keys("cluster.controlPlane", APIServerKind, "localAPIServerPort>apiPort")),
			raise: raiseAPIServer,
		},
		{
			kind:    ControllerManagerKind,
			refuses: []Path{"cluster.controllerManager", "machine.controlPlane.controllerManager"},
			moves: append(
				keys("cluster.controllerManager", ControllerManagerKind, "image", "extraArgs", "env", "resources"),
				Move{"machine.controlPlane.controllerManager.disabled", ControllerManagerKind + ".enabled", negated}),
		},
		{
			kind: SchedulerKind, refuses: []Path{"cluster.scheduler", "machine.controlPlane.scheduler"},
			moves: append(keys("cluster.scheduler", SchedulerKind, "image", "config", "extraArgs", "env", "resources"),
				Move{"machine.controlPlane.scheduler.disabled", SchedulerKind + ".enabled", negated}),
		},
		{
			kind: ProxyKind, refuses: []Path{"cluster.proxy"},
			moves: append(keys("cluster.proxy", ProxyKind, "image", "mode", "extraArgs"),
				Move{"cluster.proxy.disabled", ProxyKind + ".enabled", negated}),
		},
		{
			kind: FlannelKind, refuses: []Path{"cluster.network"}, switches: true, follows: NetworkKind,
			moves: append(keys("cluster.network.cni.flannel", FlannelKind, "extraArgs", "kubeNetworkPoliciesEnabled"),
				Move{CNI, FlannelKind, reshaped}),
			raise: raiseFlannel, fold: foldFlannel,
		},
		{
			kind: CoreDNSKind, refuses: []Path{"cluster.coreDNS"},
			moves: append(keys("cluster.coreDNS", CoreDNSKind, "image"),
				Move{"cluster.coreDNS.disabled", CoreDNSKind + ".enabled", negated}),
			raise: raiseCoreDNS,
		},
		{
			kind: talosAPIKind, refuses: []Path{talosAPIAccess}, switches: true,
			moves: append(keys(talosAPIAccess, talosAPIKind, "allowedRoles", "allowedKubernetesNamespaces"),
				Move{talosAPIAccess + ".enabled", talosAPIKind, reshaped}),
			raise: raiseTalosAPIAccess, fold: switchOn(talosAPIAccess + ".enabled"),
		},
		{
			kind: InlineManifestKind, switches: true,
			moves: keys("cluster.inlineManifests.*", InlineManifestKind, "name", "contents>manifest"),
		},
		{
			kind: ExternalManifestKind,
			moves: []Move{
				{"cluster.extraManifests", ExternalManifestKind + ".url", reshaped},
				{"cluster.network.cni.urls", ExternalManifestKind + ".url", reshaped},
				{"cluster.extraManifestHeaders", ExternalManifestKind + ".headers", reshaped},
			},
			raise: raiseURLs, fold: appendTo("cluster.extraManifests", "url"),
		},
		{
			kind: staticPodKind, moves: []Move{{"machine.pods", staticPodKind + ".pod", reshaped}},
			raise: raisePods, fold: appendTo("machine.pods", "pod"),
		},
	}
	for _, s := range successors {
		for _, move := range s.moves {
			movesByOld[move.Old] = move
		}
		Moves = append(Moves, s.moves...)
	}
}

// Moves lists them all. It must not be changed.
var Moves []Move

var movesByOld = map[Path]Move{}

// MoveOf returns the move of one field of the main document.
func MoveOf(old Path) (Move, bool) {
	move, moved := movesByOld[old]
	return move, moved
}

// MoveAbove returns the move of the field that a dotted path is in, and the rest of the path with its first dot.
func MoveAbove(path string) (move Move, rest string, moved bool) {
	for end := len(path); end > 0; end = strings.LastIndex(path[:end], ".") {
		if move, moved = MoveOf(Path(path[:end])); moved {
			return move, path[end:], true
		}
	}
	return Move{}, "", false
}

func successorOf(kind string) *successor {
	if i := slices.IndexFunc(successors, func(s *successor) bool { return s.kind == kind }); i >= 0 {
		return successors[i]
	}
	return nil
}

// list returns the list of the main document whose items became the documents, or "".
func (s *successor) list() Path {
	list, _, isList := strings.Cut(string(s.moves[0].Old), "."+Any+".")
	if !isList {
		return ""
	}
	return Path(list)
}

// Field returns the old field, which for a list's item is the list.
func (m Move) Field() Path {
	field, _, _ := strings.Cut(string(m.Old), "."+Any)
	return Path(field)
}

// Advice tells an operator how to write the old field in the new document.
func (m Move) Advice() string {
	switch {
	case m.spelling == negated:
		return fmt.Sprintf("%s: true is now %s: false", m.Old, m.New)
	case m.spelling == unwrapped:
		return fmt.Sprintf("%s is now %s, in plain PEM", m.Old, m.New)
	case strings.HasSuffix(string(m.Old), "."+Any+".name"):
		return fmt.Sprintf("each item of %s is now a %s", m.Field(), m.Kind())
	case m.New == Path(m.Kind()):
		return fmt.Sprintf("%s is now whether there is a %s, which $patch: delete removes", m.Old, m.New)
	case strings.HasPrefix(string(m.Old), "cluster.allowScheduling"):
		return fmt.Sprintf("for %s, set kubernetes.scheduleOnControlPlanes in the spec", m.Old)
	}
	return fmt.Sprintf("%s is now %s", strings.ReplaceAll(string(m.Old), "."+Any, "[]"), m.New)
}

// AdviceFor tells an operator what became of a field of the main document, beside which a kind cannot be.
func AdviceFor(field Path, kind string) (advice string, hasHome bool) {
	for _, move := range Moves {
		if strings.HasPrefix(string(move.Old)+".", string(field)+".") {
			return move.Advice(), true
		}
	}
	return fmt.Sprintf("%s has no new home: to keep it, remove %s with $patch: delete", field, kind), false
}

// Conflict is a field of the main document beside which a node refuses a document.
type Conflict struct {
	Field    Path
	Document Document
}

// Conflicts returns the first document of each kind for each field that it conflicts with.
func (c Config) Conflicts() (conflicts []Conflict) {
	for _, s := range successors {
		for _, field := range s.refuses {
			if c.holds(s.kind) && !yamlnode.IsNull(c.Get(field)) {
				conflicts = append(conflicts, Conflict{field, c[c.index(s.kind)]})
			}
		}
	}
	return conflicts
}

// holds reports whether the config has a successor's settings in their new form.
func (c Config) holds(kind string) bool {
	if kind == ResolverKind {
		return yamlnode.Leaves(c.Get(ResolverKind+".hostDNS")) > 0
	}
	return c.Has(kind)
}

// ReplacedBy returns the fields of the main document that a kind cannot be beside.
func ReplacedBy(kind string) []Path {
	if s := successorOf(kind); s != nil {
		return s.refuses
	}
	return nil
}

// Switches reports whether deleting a document of a kind is how one turns its feature off.
func Switches(kind string) bool {
	s := successorOf(kind)
	return s != nil && s.switches
}
