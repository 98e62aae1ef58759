package machineconfig

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/block"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// checkNewKinds finds what is wrong with the documents of Talos 1.14, beyond what their old fields show.
func (t *talosCluster) checkNewKinds(node *clusters.Node, d *draft) []finding {
	findings := slices.Concat(checkResolver(d.written), checkKubeSpan(d), t.checkAbsences(node, d),
		t.checkOverruled(node, d), t.checkIgnored(node, d))
	// A patch that was not decrypted may delete one of the two forms. Its keys are not encrypted.
	if !slices.ContainsFunc(node.Patches, func(p clusters.Patch) bool {
		return p.Sealed && bytes.Contains(p.YAML, []byte("$patch"))
	}) {
		findings = append(t.checkConflicts(node, d), findings...)
	}
	for _, document := range d.decoded[1:] {
		open, isOpen := document.(*talosdoc.Open)
		switch {
		case !isOpen:
		case talosdoc.ControlPlaneOnly(open.Kind()) && node.Role != clusters.ControlPlane:
			findings = append(findings, finding{
				moved: place{document: idOf(open)}, hint: "move the patch to controlPlanes",
				message: "Talos allows " + open.Kind() + " only on a control plane",
			})
		default:
			findings = append(findings, t.checkDocument(open)...)
		}
	}
	if node.Role == clusters.ControlPlane {
		findings = slices.Concat(findings, t.checkEncryption(d.written), checkAccess(d.written),
			checkIssuingCA(d.written), t.checkRoleLabel(d.written))
	}
	// It may also add what is missing.
	return slices.DeleteFunc(findings, func(f finding) bool { return f.missing && node.HasSealedPatch() })
}

// checkDocument judges one by itself, and a generated one only once.
func (t *talosCluster) checkDocument(document *talosdoc.Open) []finding {
	if cached, judged := t.faults.Load(document); judged {
		return cached.([]finding)
	}
	findings := slices.Concat(t.checkFaults(document), t.checkContent(document))
	if _, generated := t.written.Load(document); generated {
		t.faults.Store(document, findings)
	}
	return findings
}

func (t *talosCluster) checkFaults(document *talosdoc.Open) (findings []finding) {
	id := idOf(document)
	for _, fault := range document.Faults() {
		// The bundle may be all placeholders.
		if t.spec.Placeholders && fault.OfSecret {
			continue
		}
		f := finding{
			warning: fault.Warning, missing: fault.Missing, moved: place{id, fault.Field}, hint: fault.Hint,
			message: fmt.Sprintf("%s.%s %s", id, fault.Field, fault.Message),
		}
		if talosdoc.Path(id+"."+fault.Field) == talosdoc.InstallDiskSelector && f.hint == "" {
			f.hint = "set it, or the node's installDisk"
		}
		findings = append(findings, t.atItsSource(f))
	}
	return findings
}

// atItsSource gives a finding the position of the spec's field that is rendered there. A patch's own replaces it.
func (t *talosCluster) atItsSource(f finding) finding {
	for _, move := range talosdoc.Moves {
		if from := move.Old.RenderedFrom(); from != "" && string(move.New) == f.moved.document+"."+f.moved.path {
			field, isOwn := strings.CutPrefix(strings.TrimSuffix(strings.Fields(from)[0], "."), "node.")
			if f.field = field; !isOwn {
				f.field, f.position = "", t.spec.Position(field)
			}
		}
	}
	return f
}

// checkContent judges the files that Talos writes out unread.
func (t *talosCluster) checkContent(document *talosdoc.Open) []finding {
	id := idOf(document)
	switch document.Kind() {
	case "CRICustomizationConfig":
		content := talosdoc.As[newkinds.CRICustomizationConfig](document).Content
		return checkTOML(finding{moved: place{id, "content"}}, id, content)
	case talosdoc.AuthenticationKind:
		return checkAuthentication(talosdoc.As[newkinds.KubeAuthenticationConfig](document).Configuration.Object)
	case "KubeAuditPolicyConfig":
		// Only the old field has a default.
		if len(talosdoc.As[newkinds.KubeAuditPolicyConfig](document).Configuration.Object) == 0 {
			return refusalsIn(place{id, "configuration"}, "it has no rules")
		}
	case talosdoc.EncryptionKind:
		settings := talosdoc.As[newkinds.KubeEtcdEncryptionConfig](document).Config.Object
		unreadable, unknown := readStrictly(settings, &apiserverv1.EncryptionConfiguration{})
		return refusalsIn(place{id, "config"}, append(unreadable, unknown...)...)
	}
	return nil
}

func refusalsIn(at place, mistakes ...string) []finding {
	findings := refusals(apiServerProgram, "", "this "+at.document, mistakes...)
	for i := range findings {
		findings[i].moved = at
	}
	return findings
}

func checkAuthentication(settings map[string]any) []finding {
	at := place{talosdoc.AuthenticationKind, "configuration"}
	var file apiserverv1.AuthenticationConfiguration
	if unreadable, unknown := readStrictly(settings, &file); unreadable != nil || unknown != nil {
		return refusalsIn(at, append(unreadable, unknown...)...)
	}
	var mistakes []string
	for i, jwt := range file.JWT {
		username := jwt.ClaimMappings.Username
		namesUsers := username.Expression != "" || username.Claim != "" && username.Prefix != nil
		if !strings.HasPrefix(jwt.Issuer.URL, "https://") || len(jwt.Issuer.Audiences) == 0 || !namesUsers {
			mistakes = append(mistakes, fmt.Sprintf("jwt[%d] needs an issuer.url with https, issuer.audiences, and "+
				"claimMappings.username with a claim and a prefix, or an expression", i))
		}
	}
	findings := refusalsIn(at, mistakes...)
	if file.Anonymous == nil {
		findings = append(findings, finding{
			warning: true, moved: at,
			message: "without anonymous in " + at.document + ", requests without credentials reach every path",
			hint:    "a patch replaces the configuration as a whole; repeat the generated anonymous in it",
		})
	}
	return findings
}

func (t *talosCluster) checkEncryption(c talosdoc.Config) []finding {
	at, keys := place{talosdoc.EncryptionKind, "config"}, c.StorageKeys()
	if len(keys) == 0 {
		return []finding{{
			missing: true, moved: at, message: "a control plane needs the providers of a " + at.document,
			hint: "to replace the generated document, delete it and add yours in one patch",
		}}
	}
	if !c.Has(at.document) || t.spec.Placeholders {
		return nil
	}
	var mistakes []string
	for _, key := range keys {
		if mistake := keyMistake(key.Provider, key.Secret); mistake != "" {
			mistakes = append(mistakes, fmt.Sprintf("a key of %s %s", key.Provider, mistake))
		} else if key.Name == "" && key.Provider != talosdoc.Plain {
			mistakes = append(mistakes, fmt.Sprintf("a key of %s has no name", key.Provider))
		}
	}
	findings := refusalsIn(at, mistakes...)
	for i := range findings {
		findings[i].position = t.spec.Position("talos.secrets")
	}
	return findings
}

// checkAccess finds what Talos no longer adds by itself, once there is a KubeAPIServerConfig.
func checkAccess(c talosdoc.Config) (findings []finding) {
	if !c.Has(talosdoc.APIServerKind) {
		return nil
	}
	if !c.Has(talosdoc.AuthenticationKind) {
		findings = append(findings, finding{
			missing: true, moved: place{document: talosdoc.AuthenticationKind}, hint: "a KubeAPIServerConfig needs one",
			message: "the API server would not start without a " + talosdoc.AuthenticationKind,
		})
	}
	has := map[string]bool{}
	for _, authorizer := range c.OfKind(talosdoc.AuthorizerKind) {
		has[yamlnode.Text(authorizer.Node, "type")] = true
	}
	for _, wanted := range []string{"Node", "RBAC"} {
		if !has[wanted] {
			findings = append(findings, finding{
				// A webhook may answer in their place.
				warning: has["Webhook"], missing: true,
				moved:   place{document: talosdoc.AuthorizerKind + "/" + strings.ToLower(wanted)},
				message: fmt.Sprintf("the API server has no %s of the type %s", talosdoc.AuthorizerKind, wanted),
				hint:    "beside a KubeAPIServerConfig, Talos adds none",
			})
		}
	}
	return findings
}

func checkIssuingCA(c talosdoc.Config) []finding {
	if !c.Has(talosdoc.CAKind) || c.Get(talosdoc.CAKind+".issuingCA") != nil {
		return nil
	}
	return []finding{{
		missing: true, moved: place{talosdoc.CAKind, "issuingCA"},
		message: "a control plane needs " + talosdoc.CAKind + ".issuingCA, or Talos starts no API server",
	}}
}

func (t *talosCluster) checkRoleLabel(c talosdoc.Config) []finding {
	const role = constants.LabelNodeRoleControlPlane
	if !c.Has(talosdoc.NodeKind) || yamlnode.Lookup(c.Get(talosdoc.NodeKind+".labels"), role) != nil {
		return nil
	}
	f := finding{
		warning: t.spec.Cilium == nil, missing: true, moved: place{talosdoc.NodeKind, "labels"},
		message: talosdoc.NodeKind + ".labels lacks " + role,
		hint:    "beside that document, a control plane gets only the labels and taints that it lists",
	}
	if !f.warning {
		f.message += ", and Cilium's installer runs only on a node with that label"
	}
	return []finding{f}
}

func checkResolver(c talosdoc.Config) []finding {
	servers := yamlnode.Items(c.Get(talosdoc.ResolverKind + ".nameservers"))
	if c.Text("machine.features.hostDNS.enabled") == "true" || !slices.ContainsFunc(servers,
		func(server *yamlnode.Node) bool { return yamlnode.Get(server, "tlsServerName") != nil }) {
		return nil
	}
	at := place{talosdoc.ResolverKind, "nameservers"}
	return []finding{{moved: at, message: "encrypted DNS needs hostDNS.enabled"}}
}

func checkKubeSpan(d *draft) []finding {
	if d.written.Text("machine.network.kubespan.enabled") == "true" || d.known.Cluster().Discovery().Enabled() {
		// Machinery judges the old field.
		return nil
	}
	if span := d.known.NetworkKubeSpanConfig(); span == nil || !span.Enabled() {
		return nil
	}
	return []finding{{missing: true, message: "KubeSpan needs a " + talosdoc.DiscoveryServiceKind}}
}

// absences say what it means that a generated document is gone, and no old field stands in for it.
var absences = []struct {
	kind, field, outcome, hint string
	warning                    bool
}{
	{talosdoc.NetworkKind, "cluster.network", "Talos starts no kubelet", "", false},
	{talosdoc.CAKind, "cluster.ca", "the node cannot be part of Kubernetes", "", false},
	{"KubeAggregatorCAConfig", "cluster.aggregatorCA", "Talos starts no API server", "", false},
	{talosdoc.ServiceAccountKind, "cluster.serviceAccount", "Talos starts no API server", "", false},
	{talosdoc.NodeKind, "machine.nodeLabels", "the config has none of the spec's labels and taints", "", true},
	{talosdoc.KubeletKind, "machine.kubelet", "the kubelet" + runsDefault, "", true},
	{talosdoc.APIServerKind, "cluster.apiServer", "the API server" + runsDefault, "", true},
	{
		talosdoc.ControllerManagerKind, "cluster.controllerManager", "the controller manager" + runsDefault,
		turnOff, true,
	},
	{talosdoc.SchedulerKind, "cluster.scheduler", "the scheduler" + runsDefault, turnOff, true},
	{talosdoc.ProxyKind, "cluster.proxy", "kube-proxy still runs, and" + runsDefault, turnOff, true},
	{talosdoc.CoreDNSKind, "cluster.coreDNS", "CoreDNS still runs", turnOff, true},
}

const (
	runsDefault = " has Talos's default version, whatever kubernetes.version says"
	turnOff     = "to turn it off, keep the document and set enabled: false"
)

func (t *talosCluster) checkAbsences(node *clusters.Node, d *draft) (findings []finding) {
	for _, a := range absences {
		generated := t.newForm && (node.Role == clusters.ControlPlane || !talosdoc.ControlPlaneOnly(a.kind))
		if generated && !d.written.Has(a.kind) && d.written.Get(talosdoc.Path(a.field)) == nil {
			findings = append(findings, finding{
				warning: a.warning, missing: true, moved: place{document: a.kind}, hint: a.hint,
				message: fmt.Sprintf("without %s, %s", a.kind, a.outcome),
			})
		}
	}
	return findings
}

// checkSystemVolumes has machinery judge each volume that Talos 1.14 added as it would EPHEMERAL, of which it was part.
func (t *talosCluster) checkSystemVolumes(d *draft) (findings []finding) {
	for _, document := range d.decoded[1:] {
		if t.version.Minor < newkinds.Since || !isNewSystemVolume(document) {
			continue
		}
		volume := forMachinery(document.Clone())[0].(*block.VolumeConfigV1Alpha1)
		volume.MetaName = constants.EphemeralPartitionLabel
		_, err := volume.Validate(metal{})
		for _, message := range messagesOf(err) {
			if f := explain(idOf(document) + ": " + message); !t.isOutdated(f, d) {
				f.moved.document = idOf(document)
				findings = append(findings, f)
			}
		}
	}
	return findings
}
