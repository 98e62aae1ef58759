package machineconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// mostAdvice is how many fields one hint speaks of.
const mostAdvice = 4

// checkConflicts finds the settings that a config has both in the main document and in one of Talos 1.14.
func (t *talosCluster) checkConflicts(node *clusters.Node, d *draft) (findings []finding) {
	for _, conflict := range d.written.Conflicts() {
		kind := conflict.Document.Kind
		f := finding{
			path: string(conflict.Field), moved: place{document: conflict.Document.ID()},
			message: fmt.Sprintf("Talos refuses a config that has both %s and %s", conflict.Field, kind),
		}
		advice := adviceOn(d.written, conflict.Field, kind)
		switch {
		case !t.newForm && t.generates(node, conflict.Field):
			const hint = "contract %s generates %s: write the setting there, or remove that with $patch: delete, " +
				"or set talos.contract: v1.14"
			f.hint = fmt.Sprintf(hint, t.spec.Talos.Contract, conflict.Field)
		case len(advice) == 0:
			f.hint = fmt.Sprintf("remove %s, which counts even when it is empty", conflict.Field)
		default:
			f.hint = strings.Join(advice[:min(len(advice), mostAdvice)], "; ")
		}
		findings = append(findings, f)
	}
	settings, _ := talosdoc.Field(d.main(), "cluster", "controlPlane").(*v1alpha1.ControlPlaneConfig)
	if settings != nil && settings.Endpoint == nil {
		findings = append(findings, finding{
			path:    "cluster.controlPlane",
			message: "cluster.controlPlane needs an endpoint, even beside a KubeClusterConfig",
			hint:    "remove the block; the API server's port is KubeAPIServerConfig.apiPort",
		})
	}
	return findings
}

// checkOverruled finds the old fields that a node takes beside their document, and then does not use.
func (t *talosCluster) checkOverruled(node *clusters.Node, d *draft) (findings []finding) {
	overruled := func(field string, by talosdoc.Path) {
		findings = append(findings, finding{
			warning: true, path: field, hint: "write it there",
			message: fmt.Sprintf("%s has no effect, since %s overrides it", field, by),
		})
	}
	for _, old := range []talosdoc.Path{"machine.sysctls", "machine.sysfs"} {
		move, _ := talosdoc.MoveOf(old)
		wins := map[string]string{}
		for key, value := range yamlnode.Fields(d.written.Get(move.New)) {
			wins[key.Value] = value.Value
		}
		for key, value := range yamlnode.Fields(d.written.Get(old)) {
			// A patch is meant to override the spec's own.
			fromSpec := !t.newForm && old == "machine.sysctls" && node.Sysctls[key.Value] == value.Value
			if winner, has := wins[key.Value]; has && winner != value.Value && !fromSpec {
				overruled(string(old)+"."+key.Value, move.New)
			}
		}
	}
	for _, whole := range []talosdoc.Move{
		{Old: "machine.udev.rules", New: "UdevRulesConfig"},
		{Old: "cluster.acceptedCAs", New: talosdoc.CAKind},
		{Old: "cluster.apiServer.authorizationConfig", New: talosdoc.AuthorizerKind},
	} {
		if d.written.Has(whole.Kind()) && d.written.Get(whole.Old) != nil {
			overruled(string(whole.Old), whole.New)
		}
	}
	return findings
}

// checkIgnored finds the settings that a mix of both forms leaves without a reader.
func (t *talosCluster) checkIgnored(node *clusters.Node, d *draft) (findings []finding) {
	c := d.written
	isPatched := func(document config.Document) bool {
		_, generated := t.written.Load(document)
		return !generated && document.Kind() == talosdoc.AuthenticationKind
	}
	if node.Role == clusters.ControlPlane && c.IgnoresAuthentication() && slices.ContainsFunc(d.decoded, isPatched) {
		findings = append(findings, finding{
			warning: true, missing: true, moved: place{document: talosdoc.AuthenticationKind},
			message: talosdoc.AuthenticationKind + " has no effect without a " + talosdoc.APIServerKind,
			hint:    "beside cluster.apiServer, the API server goes by its oidc- and anonymous-auth arguments",
		})
	}
	const seccomp = "defaultRuntimeSeccompProfileEnabled"
	if t.newForm && c.Get("machine.kubelet") != nil && !c.Has(talosdoc.KubeletKind) &&
		c.Get("machine.kubelet."+seccomp) == nil {
		findings = append(findings, finding{
			warning: true, missing: true, path: "machine.kubelet",
			message: "without " + seccomp + " in machine.kubelet, pods have no seccomp profile by default",
			hint:    "the deleted KubeletConfig had it; set it to true, and disableManifestsDirectory too",
		})
	}
	if len(node.Kubelet.NodeIPSubnets) > 0 && c.Has(talosdoc.KubeletKind) && !c.Has(talosdoc.NodeKind) {
		findings = append(findings, finding{
			warning: true, missing: true, field: "kubelet.nodeIPSubnets", moved: place{document: talosdoc.KubeletKind},
			message: "kubelet.nodeIPSubnets has no effect beside a KubeletConfig, unless there is a KubeNodeConfig",
		})
	}
	return findings
}

// generates reports whether a field of the main document is there before any patch.
func (t *talosCluster) generates(node *clusters.Node, field talosdoc.Path) bool {
	main, err := t.generatedMain(node)
	return err == nil && talosdoc.Config{main}.Get(field) != nil
}

// generatedMain returns the main document in its old form, with the spec's fields set.
func (t *talosCluster) generatedMain(node *clusters.Node) (talosdoc.Document, error) {
	generated, _ := t.generateByMachinery(node)
	return talosdoc.Written(generated[0])
}

// adviceOn says what became of each field that a config sets in an old block. Those without a new home come first.
func adviceOn(c talosdoc.Config, field talosdoc.Path, kind string) (advice []string) {
	var visit func(field talosdoc.Path)
	visit = func(field talosdoc.Path) {
		value := talosdoc.Given(c.Get(field))
		text, hasHome := talosdoc.AdviceFor(field, kind)
		switch _, moved := talosdoc.MoveOf(field); {
		case value == nil:
		case !hasHome:
			advice = slices.Insert(advice, 0, text)
		case moved || !yamlnode.IsMap(value):
			advice = append(advice, text)
		default:
			// The document has been through its type, so these keys are Talos's own.
			for _, key := range yamlnode.Keys(value) {
				visit(field + "." + talosdoc.Path(key))
			}
		}
	}
	visit(field)
	return advice
}

// withoutTarget judges a deletion whose document the config lacks. Talos ignores it, which is not what was meant if the
// main document has that very setting.
func (s deleteStep) withoutTarget(p *patching) *finding {
	kind, id := s.document.Kind, s.document.ID()
	if talosdoc.ControlPlaneOnly(kind) && p.node.Role != clusters.ControlPlane {
		return nil
	}
	if s.document.Name == "" && slices.ContainsFunc(p.shared, func(d config.Document) bool {
		return d.Kind() == kind && nameOf(d) != ""
	}) {
		f := nothingToDelete(s.line, id)
		f.hint = "add its name"
		return f
	}
	if !talosdoc.Switches(kind) && (s.selector == nil || talosdoc.ReplacedBy(kind) == nil) {
		return nothingToDelete(s.line, id)
	}
	main, err := talosdoc.Written(p.main)
	if err != nil {
		return nothingToDelete(s.line, id)
	}
	old := talosdoc.Config{main}
	raised := old.Raised(func(other string) bool { return other == kind })
	if !slices.ContainsFunc(raised, func(d talosdoc.Document) bool { return d.ID() == id }) {
		return nothingToDelete(s.line, id)
	}
	return &finding{
		line: s.line, hint: "change it there, or set talos.contract: v1.14",
		message: fmt.Sprintf("$patch: delete does nothing: the config has no %s, and holds that setting in %s",
			id, oldPathOf(s.path, kind)),
	}
}

// oldPathOf returns the field of the main document that a path in a new document was, or else the kind's first.
func oldPathOf(path, kind string) talosdoc.Path {
	var found talosdoc.Path
	for _, move := range talosdoc.Moves {
		switch {
		case move.Kind() != kind:
		case strings.HasPrefix(path+".", string(move.New)+"."):
			return move.Field()
		case found == "":
			found = move.Field()
		}
	}
	return found
}

// movedTo says where a setting is that a deletion looks for in the main document, if a generated document has it.
func (s deleteStep) movedTo(p *patching) string {
	if s.document.Kind != talosdoc.Main || len(p.shared) == 0 {
		return ""
	}
	for _, move := range talosdoc.Moves {
		field := string(move.Field()) + "."
		related := strings.HasPrefix(s.path+".", field) || strings.HasPrefix(field, s.path+".")
		if related && slices.ContainsFunc(p.shared, func(generated config.Document) bool {
			return generated.Kind() == move.Kind() && p.known.get(idOf(generated)) != nil
		}) {
			return move.Advice()
		}
	}
	return ""
}
