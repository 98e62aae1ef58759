package k3s

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

func unitFor(role clusters.Role) k3sconf.Unit {
	if role == clusters.ControlPlane {
		return k3sconf.Server
	}
	return k3sconf.Agent
}

func filesOf(rendered machineconfig.NodeConfig) host.Files {
	files := host.Files{}
	for _, file := range rendered.Files {
		if file.Path != "" {
			files[file.Path] = file.Content
		}
	}
	return files
}

func versionChange(from, to string) []plan.Change {
	switch from {
	case to:
		return nil
	case "":
		return []plan.Change{{Op: plan.Added, Path: "k3s.version", After: to}}
	}
	return []plan.Change{{Op: plan.Changed, Path: "k3s.version", Before: from, After: to}}
}

// configChanges lists what differs, masked.
func configChanges(before, after config, r *redact.Redactor) []plan.Change {
	var changes []plan.Change
	secret := func(path, old, wanted string) {
		if old != wanted {
			changes = append(changes, maskedChange(path))
		}
	}
	for _, name := range before.broken {
		if !slices.Contains(after.broken, name) {
			changes = append(changes, plan.NewChange(name, "not valid YAML", "as in the spec"))
		}
	}
	if before.server != after.server {
		role := map[bool]string{true: "server", false: "agent"}
		changes = append(changes, plan.NewChange("role", role[before.server], role[after.server]))
	}
	for _, name := range keysOfBoth(before.settings, after.settings) {
		old, wanted := before.settings[name], after.settings[name]
		if flag, _ := k3sconf.Lookup(name); flag.Secret || before.splitsSecret(name, r) || after.splitsSecret(name, r) {
			secret("config."+name, strings.Join(old, "\n"), strings.Join(wanted, "\n"))
		} else {
			changes = append(changes,
				confdiff.Values("config."+name, settingTree(name, old), settingTree(name, wanted), r)...)
		}
	}
	secret("token", before.token, after.token)
	secret("agentToken", before.agentToken, after.agentToken)
	changes = append(changes, pullChanges(before.pulls, after.pulls, r)...)
	changes = append(changes, confdiff.Values("kubelet", before.kubelet, after.kubelet, r)...)
	for _, name := range keysOfBoth(before.proxy, after.proxy) {
		if old, wanted := before.proxy[name], after.proxy[name]; hasLogin(old) || hasLogin(wanted) {
			secret("env."+name, old, wanted)
		} else {
			changes = append(changes, confdiff.Values("env."+name, orNil(old), orNil(wanted), r)...)
		}
	}
	if before.unitEdited && !after.unitEdited {
		changes = append(changes, plan.NewChange("unit", "edited on the host", "as rendered"))
	}
	return changes
}

func maskedChange(path string) plan.Change {
	return plan.Change{Op: plan.Changed, Path: path, After: plan.Masked, Sensitive: true}
}

// pullChanges lists what differs in registries.yaml, and shows no login.
func pullChanges(before, after clusters.Registries, r *redact.Redactor) (changes []plan.Change) {
	for _, name := range keysOfBoth(before.Configs, after.Configs) {
		if before.Configs[name].Auth != after.Configs[name].Auth {
			changes = append(changes, maskedChange("registries.configs."+name+".auth"))
		}
	}
	hidden := map[string]bool{}
	for _, name := range keysOfBoth(before.Mirrors, after.Mirrors) {
		old, wanted := before.Mirrors[name].Endpoint, after.Mirrors[name].Endpoint
		hidden[name] = slices.ContainsFunc(slices.Concat(old, wanted), hasLogin)
		if hidden[name] && !slices.Equal(old, wanted) {
			changes = append(changes, maskedChange("registries.mirrors."+name+".endpoint"))
		}
	}
	return append(changes, confdiff.Values("registries", pullsTree(before, hidden), pullsTree(after, hidden), r)...)
}

// hasLogin is for the address of a proxy or a mirror. It needs no scheme, and its password may hold anything, so no
// part of one with a login is shown.
func hasLogin(address string) bool { return strings.Contains(address, "@") }

func orNil(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// splitsSecret reports whether a setting is shown in pieces, at commas or by its arguments' names, in which the masks
// would not know a secret that they know in its whole value.
func (c config) splitsSecret(name string, r *redact.Redactor) bool {
	masked := func(text string) bool { return r.Text(text) != text }
	return slices.ContainsFunc(c.given[name], func(value string) bool {
		pieces := k3sconf.Settings{name: {value}}.Normal()[name]
		if strings.HasSuffix(name, "-arg") {
			pieces = strings.SplitN(strings.TrimLeft(value, "-"), "=", 2)
		}
		return r.Splits(value, pieces) || masked(value) && !slices.ContainsFunc(pieces, masked)
	})
}

func keysOfBoth[M ~map[string]V, V any](a, b M) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// settingTree shapes a setting for display. A component's arguments are shown by name.
func settingTree(name string, values []string) any {
	flag, known := k3sconf.Lookup(name)
	switch {
	case len(values) == 0:
		if fallback := k3sconf.Default(name); fallback != "" && flag.Type != k3sconf.List {
			return fallback
		}
		return nil
	case strings.HasSuffix(name, "-arg"):
		return argsByName(values)
	case known && flag.Type != k3sconf.List, !known && len(values) == 1:
		return values[0]
	}
	return values
}

func argsByName(items []string) map[string]string {
	args := map[string]string{}
	for _, item := range items {
		name, value, _ := k3sconf.CutArg(item)
		if earlier, repeated := args[name]; repeated {
			value = earlier + " " + value
		}
		args[name] = value
	}
	return args
}

// excuse drops the differences that a restart would not make good: what the node already has
// by other means. That is what lets a host be adopted without one.
func excuse(live, wanted config, hostname string, c *clusters.Cluster, node clusters.Node) config {
	live.settings = maps.Clone(live.settings)
	settings := live.settings
	settings["node-name"] = []string{cmp.Or(settings.Get("node-name"), strings.ToLower(hostname))}
	onlyLive := func(name string, harmless func(item string) bool) {
		settings[name] = slices.DeleteFunc(slices.Clone(settings[name]), func(item string) bool {
			return harmless(item) && !slices.Contains(wanted.settings[name], item)
		})
	}
	onlyLive("node-label", func(item string) bool {
		key, _, _ := strings.Cut(item, "=")
		_, managed := node.Labels[key]
		return managed
	})
	// Taints count only when a Node registers.
	onlyLive("node-taint", func(string) bool { return true })
	// K3s certifies its servers' addresses by itself.
	if endpoint, err := url.Parse(c.Kubernetes.Endpoint); err == nil && live.server {
		name := endpoint.Hostname()
		isServer := slices.ContainsFunc(c.Nodes, func(n clusters.Node) bool {
			return n.Role == clusters.ControlPlane && n.Host() == name
		})
		if isServer && isIP(name) && !slices.Contains(c.Kubernetes.CertSANs, name) {
			settings["tls-san"] = append(slices.Clone(settings["tls-san"]), name)
		}
	}
	live.settings = settings.Normal()
	return live
}

// permanent maps the keys that cannot change in a running cluster to their blockers.
var permanent = map[string]string{
	"cluster-cidr":                "cidr",
	"service-cidr":                "cidr",
	"cluster-dns":                 "cidr",
	"cluster-domain":              "dns-domain",
	"datastore-endpoint":          "datastore",
	"data-dir":                    "data-dir",
	"flannel-backend":             "cni",
	"https-listen-port":           "endpoint",
	"supervisor-port":             "endpoint",
	"node-name":                   "hostname",
	"secrets-encryption":          "encryption-key",
	"secrets-encryption-provider": "encryption-key",
}

// configBlockers names the changes that K3s accepts, and a cluster does not survive.
func configBlockers(node string, before, after config) []plan.Blocker {
	var blockers []plan.Blocker
	block := func(name, message, hint string) {
		blockers = append(blockers, plan.Blocker{Name: name, Target: node, Message: message, Hint: hint})
	}
	const replace = "remove the node with state: absent, and add it anew"
	if before.server != after.server {
		return []plan.Blocker{
			{Name: "role", Target: node, Message: "the role of " + node + " would change", Hint: replace},
		}
	}
	for _, key := range slices.Sorted(maps.Keys(permanent)) {
		if !slices.Equal(before.settings[key], after.settings[key]) {
			block(permanent[key], fmt.Sprintf("%s would change on %s, which a running cluster does not survive",
				key, node),
				"restore the value, or build a new cluster")
		}
	}
	return blockers
}

// versionBlockers refuses an older minor and a skipped minor. field gives the node its release.
func versionBlockers(node, field, fromText, toText string) []plan.Blocker {
	from, fromErr := version.Parse(fromText)
	to, toErr := version.Parse(toText)
	blocker, skips := driver.SkippedMinor("K3s", field, from, to)
	switch {
	case fromErr != nil || toErr != nil:
		return nil
	case to.CompareMinor(from) < 0:
		blocker.Message = fmt.Sprintf("K3s %s to %s is a downgrade", from, to)
		blocker.Hint = fmt.Sprintf("keep the node on %s, with k3s.version or its k3sVersion; the way back is "+
			"gitopsctl restore at a terminal, as %s describes", from.MinorString(), runbook)
	case !skips:
		return nil
	}
	blocker.Target = node
	return []plan.Blocker{blocker}
}
