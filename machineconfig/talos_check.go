package machineconfig

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// metal is the runtime mode with the most rules.
type metal struct{}

func (metal) String() string        { return "metal" }
func (metal) RequiresInstall() bool { return true }
func (metal) InContainer() bool     { return false }

// check returns what is wrong with a finished config.
func (t *talosCluster) check(node *clusters.Node, d *draft) []finding {
	main := d.known.RawV1Alpha1()
	if main.MachineConfig == nil || main.ClusterConfig == nil {
		return []finding{{message: "the config needs both machine and cluster"}}
	}
	findings := slices.Concat(t.validate(node, d), checkRole(node, d), checkLinks(node, d), t.checkVIPs(node, d),
		checkLabels(node, main), t.checkKubelet(main), t.checkControlPlane(node, d), checkRegistries(d),
		t.checkLists(main), checkFiles(main), checkInstaller(node), t.checkSystemVolumes(d),
		t.checkImages(node, d))
	if d.written == nil {
		return findings
	}
	d.relocate(findings)
	return slices.Concat(t.checkNewKinds(node, d), findings)
}

// validate asks machinery.
func (t *talosCluster) validate(node *clusters.Node, d *draft) []finding {
	warnings, err := d.known.Validate(metal{}, validation.WithLocal())
	var findings []finding
	for _, message := range messagesOf(err) {
		f := explain(message)
		if t.isOutdated(f, d) {
			continue
		}
		if f.field == "installDisk" && t.newForm && d.main().MachineConfig.MachineInstall == nil {
			f.message = "the config names no disk to install to"
			f.hint = "set installDisk, or pick one in an " + talosdoc.InstallKind
		}
		// Only a node that is still to be installed needs a disk.
		f.warning = f.field == "installDisk" && node.Enroll == nil
		findings = append(findings, f)
	}
	for _, message := range warnings {
		findings = append(findings, finding{warning: true, message: message})
	}
	return findings
}

// isOutdated reports whether machinery refuses something that Talos 1.14 judges by another rule.
func (t *talosCluster) isOutdated(f finding, d *draft) bool {
	return f.field == "installDisk" && d.written.Has(talosdoc.InstallKind) ||
		strings.Contains(f.message, "discovery service path") && d.written.Has(talosdoc.DiscoveryServiceKind) ||
		t.version.Minor >= newkinds.Since && newkinds.LacksDiskField(f.message)
}

// explanations relate machinery's messages to the spec.
var explanations = []struct{ text, field, hint string }{
	{"install disk or diskSelector", "installDisk", "set installDisk, or machine.install.diskSelector in a patch"},
	{
		"install instructions are required", "installDisk",
		"only a node that is installed already can do without machine.install",
	},
	{"node labels", "labels", ""},
	{"node annotations", "annotations", ""},
	{"node taints", "taints", `a taint is "value:Effect" or "Effect"`},
	{"nodeIP subnet", "kubelet.nodeIPSubnets", ""},
	{"kubelet configuration", "kubelet.extraConfig", ""},
	{
		"hostname is already set", "setHostname",
		"from contract v1.12 the hostname is a HostnameConfig document, which setHostname fills in",
	},
	{"nameservers is already set", "nameservers", "set the nameservers in one place"},
	{"earchDomain", "", "the search domains are in ResolverConfig.searchDomains"},
	{"grubUseUKICmdline", "", "put kernel arguments in the schematic"},
	{"etcd config is only allowed", "", "move the patch to controlPlanes"},
	{"only be enabled on control plane", "", "move the patch to controlPlanes"},
	{"networking.os.device", "interfaces", ""},
	{"LinkConfig/", "interfaces", ""},
}

var (
	mentionsSecret = regexp.MustCompile(`(?i)private ?key|preshared|token|passphrase|password`)
	quotedValue    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

func explain(message string) finding {
	if mentionsSecret.MatchString(message) {
		message = quotedValue.ReplaceAllString(message, "(hidden)")
	}
	for _, e := range explanations {
		if strings.Contains(message, e.text) {
			return finding{message: message, field: e.field, hint: e.hint}
		}
	}
	return finding{message: message}
}

// messagesOf flattens machinery's nested lists of errors.
func messagesOf(err error) []string {
	var children []error
	switch e := err.(type) { //nolint:errorlint // Each level is taken apart in turn.
	case nil:
		return nil
	case interface{ WrappedErrors() []error }:
		children = e.WrappedErrors()
	case interface{ Unwrap() []error }:
		children = e.Unwrap()
	}
	var messages []string
	for _, child := range children {
		messages = append(messages, messagesOf(child)...)
	}
	if len(children) > 0 {
		return messages
	}
	if inner := errors.Unwrap(err); inner != nil {
		if prefix, ok := strings.CutSuffix(err.Error(), inner.Error()); ok {
			for _, message := range messagesOf(inner) {
				messages = append(messages, strings.TrimPrefix(prefix, "v1alpha1.Config: ")+message)
			}
			return messages
		}
	}
	return []string{strings.Join(strings.Fields(err.Error()), " ")}
}

// checkRole finds what machinery accepts, but does not suit the node's role.
func checkRole(node *clusters.Node, d *draft) []finding {
	var findings []finding
	main := d.known.RawV1Alpha1()
	if main.MachineConfig.MachineType != string(node.Role) {
		const message = "a patch may not change machine.type"
		findings = append(findings, finding{message: message, hint: "set the node's role"})
	}
	if node.Role == clusters.ControlPlane {
		return findings
	}
	const move = "move the patch to controlPlanes"
	if len(d.known.NetworkVirtualIPConfigs()) > 0 {
		findings = append(findings, finding{message: "a worker cannot hold a virtual IP", hint: move})
	}
	if len(main.ClusterConfig.ExtraManifests) > 0 || len(main.ClusterConfig.ClusterInlineManifests) > 0 {
		const message = "a worker ignores extraManifests and inlineManifests"
		findings = append(findings, finding{warning: true, message: message, hint: move})
	}
	return findings
}

// checkLists finds the lists that machinery accepts, and the cluster's Talos does not yet.
func (t *talosCluster) checkLists(main *v1alpha1.Config) []finding {
	var findings []finding
	for _, row := range talosdoc.RowsOf(talosdoc.Main) {
		if row.ListsSince <= t.version.Minor {
			continue
		}
		args, field := argsAt(main, row.Keys()...), strings.Join(row.Keys()[1:], ".")
		for _, name := range slices.Sorted(maps.Keys(args)) {
			encoded, _ := args[name].MarshalYAML()
			if node, _ := encoded.(*yaml.Node); yamlnode.IsList(node) {
				message := fmt.Sprintf("a list in %s.%s needs Talos v1.%d", field, name, row.ListsSince)
				findings = append(findings, finding{message: message, hint: "give one string"})
			}
		}
	}
	return findings
}

func argsAt(main *v1alpha1.Config, keys ...string) v1alpha1.Args {
	args, _ := talosdoc.Field(main, keys...).(v1alpha1.Args)
	return args
}

func checkInstaller(node *clusters.Node) []finding {
	if node.InstallImage == "" || node.Schematic == nil && !node.SecureBoot {
		return nil
	}
	return []finding{{
		warning: true, field: "installImage",
		message: "installImage is used as it is, so schematic and secureBoot have no effect",
		hint:    "set the one that you do not want to null",
	}}
}
