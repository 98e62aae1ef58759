package machineconfig

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const (
	k3sTokenHint = "put token and agentToken in the file that k3s.secrets names"
	k3sJoinHint  = "remove it: whether a node founds or joins is decided from the live cluster"
	k3sResetHint = "run a reset by hand, once: in a config file it would run at every start"
	k3sSplitHint = "every server must run etcd, the API server and a kubelet"
)

// k3sReserved holds the keys that k3sConfig may not set, each with the way forward.
var k3sReserved = map[string]string{
	"token":                      k3sTokenHint,
	"token-file":                 k3sTokenHint,
	"agent-token":                k3sTokenHint,
	"agent-token-file":           k3sTokenHint,
	"server":                     k3sJoinHint,
	"cluster-init":               k3sJoinHint + "; for etcd on a single server, set k3s.embeddedEtcd: true",
	"cluster-reset":              k3sResetHint,
	"cluster-reset-restore-path": k3sResetHint,
	"disable-agent":              k3sSplitHint,
	"disable-apiserver":          k3sSplitHint,
	"disable-etcd":               k3sSplitHint,
	"cluster-cidr":               "use kubernetes.podCIDRs",
	"service-cidr":               "use kubernetes.serviceCIDRs",
	"cluster-domain":             "use kubernetes.dnsDomain",
	"config":                     "the config is always " + k3sconf.ConfigFile,
	"with-node-id":               "a Node must have the name that the spec gives it",
	"rootless":                   "K3s runs as a system service",
}

func k3sKeyPath(node clusters.Node, key string) string {
	return "nodes." + node.Name + ".k3sConfig." + key
}

func (r *k3sRenderer) fail(field, message, hint string) { r.note(&r.problems, field, message, hint) }
func (r *k3sRenderer) warn(field, message, hint string) { r.note(&r.warnings, field, message, hint) }

// note reports a line once, however many nodes share it.
func (r *k3sRenderer) note(list *clusters.Problems, field, message, hint string) {
	problem := clusters.Problem{Position: r.cluster.Position(field), Message: message, Hint: hint}
	if !slices.Contains(*list, problem) {
		*list = append(*list, problem)
	}
}

// checkedConfig returns the valid keys of a node's k3sConfig, each in its flag's own type.
// K3s itself is no judge: a server skips a wrong key, and an agent dies of it.
func (r *k3sRenderer) checkedConfig(node clusters.Node) k3sKeys {
	keys := k3sKeys{}
	for _, name := range slices.Sorted(maps.Keys(node.K3sConfig)) {
		given := node.K3sConfig[name]
		flag, usable := r.checkKey(node, name)
		if !usable || given == nil {
			continue
		}
		value, err := k3sValue(flag.Type, given)
		if err != nil {
			r.fail(k3sKeyPath(node, name), fmt.Sprintf("k3sConfig.%s %v", name, err), "")
			continue
		}
		if r.checkItems(node, name, given) {
			keys[name] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(node.Kubelet.ExtraArgs)) {
		if fault := r.argumentFault("kubelet-arg", name+"="+node.Kubelet.ExtraArgs[name]); fault != nil {
			r.fail("nodes."+node.Name+".kubelet.extraArgs."+name, "kubelet.extraArgs "+fault.message, fault.hint)
		}
	}
	return keys
}

// checkItems gives each item of a list its own line, since "key+" gathers them from several places.
func (r *k3sRenderer) checkItems(node clusters.Node, name string, given any) (valid bool) {
	items, isList := given.([]any)
	if !isList {
		items = []any{given}
	}
	valid = true
	for i, item := range items {
		if fault := r.valueFault(name, item); fault != nil {
			r.fail(k3sKeyPath(node, name)+"."+strconv.Itoa(i), "k3sConfig."+name+" "+fault.message, fault.hint)
			valid = false
		}
	}
	return valid
}

func (r *k3sRenderer) checkKey(node clusters.Node, name string) (flag k3sconf.Flag, usable bool) {
	field := k3sKeyPath(node, name)
	flag, known := k3sconf.Lookup(name)
	switch {
	case !known:
		hint := ""
		if nearest := k3sconf.Nearest(name); nearest != "" {
			hint = fmt.Sprintf("did you mean %q?", nearest)
		}
		if r.version.Minor > k3sconf.NewestMinor {
			const message = "k3sConfig key %q is unknown up to K3s 1.%d, and is passed on unchecked"
			r.warn(field, fmt.Sprintf(message, name, k3sconf.NewestMinor), hint)
			return flag, true
		}
		r.fail(field, fmt.Sprintf("unknown k3sConfig key %q", name), hint)
	case k3sReserved[name] != "":
		r.reserved = true
		r.fail(field, fmt.Sprintf("k3sConfig may not set %q", name), k3sReserved[name])
	case node.Role == clusters.Worker && !flag.Agent:
		r.fail(field, fmt.Sprintf("k3sConfig key %q is for servers only, and an agent would not start with it", name),
			"move it under controlPlanes")
	case node.Role == clusters.ControlPlane && !flag.Server:
		r.fail(field, fmt.Sprintf("k3sConfig key %q is for agents only", name), "move it under workers")
	case r.firstWith(flag) != "":
		const message = "k3sConfig key %q needs K3s v%s or later, and %s is %s"
		r.fail(field, fmt.Sprintf(message, name, r.firstWith(flag), r.cluster.VersionField(node), r.version), "")
	default:
		if typed, has := map[string]string{"node-label": "labels", "node-taint": "taints"}[name]; has {
			r.warn(field, fmt.Sprintf("K3s never removes what %q once set", name),
				"use "+typed+", which are kept in sync without a restart")
		}
		return flag, true
	}
	return flag, false
}

// firstWith returns the next release that has the flag, or "" if the node's own has it.
func (r *k3sRenderer) firstWith(flag k3sconf.Flag) string {
	for _, text := range flag.Since {
		first, err := version.Parse(text)
		if err != nil || first.Minor < r.version.Minor {
			continue
		}
		if version.Compare(r.version, first) < 0 {
			return text
		}
		break
	}
	return ""
}

// k3sValue converts a value to a flag's type. Its errors never quote the value.
func k3sValue(kind k3sconf.Type, given any) (any, error) {
	items, isList := given.([]any)
	if !isList {
		items = []any{given}
	}
	for _, item := range items {
		switch item.(type) {
		case map[string]any, []any, nil:
			return nil, errors.New("must be a scalar or a flat list")
		}
	}
	if kind == k3sconf.List || kind == "" && isList {
		return k3sconf.Texts(given), nil
	}
	if isList {
		return nil, fmt.Errorf("takes one %s, not a list", kind)
	}
	text := k3sconf.Text(given)
	switch kind {
	case k3sconf.Bool:
		if text != "true" && text != "false" {
			return nil, errors.New("must be true or false")
		}
		return text == "true", nil
	case k3sconf.Int:
		number, err := strconv.Atoi(text)
		if err != nil {
			return nil, errors.New("must be a whole number")
		}
		return number, nil
	case k3sconf.Duration:
		if _, err := time.ParseDuration(text); err != nil {
			return nil, errors.New("must be a duration such as 5m")
		}
	case k3sconf.String:
		if _, isBool := given.(bool); isBool {
			return nil, errors.New("must be a string, not a boolean")
		}
	default:
		return given, nil
	}
	return text, nil
}

// checkAgreement compares the critical values of the servers, which K3s does only at a join.
func (r *k3sRenderer) checkAgreement(configs []k3sKeys) {
	var first clusters.Node
	var agreed k3sconf.Settings
	for i, node := range r.cluster.Nodes {
		if node.Role != clusters.ControlPlane || node.State == clusters.Absent {
			continue
		}
		critical := k3sCritical(configs[i])
		if agreed == nil {
			first, agreed = node, critical
		}
		both := maps.Clone(agreed)
		maps.Copy(both, critical)
		for _, name := range slices.Sorted(maps.Keys(both)) {
			if slices.Equal(agreed[name], critical[name]) {
				continue
			}
			field := k3sKeyPath(node, name)
			if _, set := node.K3sConfig[name]; !set {
				field = k3sKeyPath(first, name)
			}
			const message = "k3sConfig.%s must be the same on all servers, but %s and %s differ"
			r.fail(field, fmt.Sprintf(message, name, first.Name, node.Name), "set it once, under controlPlanes")
		}
	}
}

func k3sCritical(keys k3sKeys) k3sconf.Settings {
	critical := k3sconf.Settings{}
	for name, value := range keys {
		if flag, _ := k3sconf.Lookup(name); !flag.Critical && name != "datastore-endpoint" {
			continue
		}
		if list, isList := value.([]string); isList {
			critical[name] = list
		} else {
			critical[name] = k3sconf.Texts(value)
		}
	}
	return critical.Normal()
}
