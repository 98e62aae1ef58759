package k3s

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// Found is a running cluster in the terms of a spec. It holds the cluster's secrets.
type Found struct {
	Version, Token, AgentToken string
	Endpoint, DNSDomain        string
	PodCIDRs, ServiceCIDRs     []string
	CertSANs                   []string
	// EmbeddedEtcd is true for a single server that has it.
	EmbeddedEtcd bool
	// Mirrors is set if registries.yaml holds only URLs, and otherwise Registries.
	Mirrors    map[string][]string
	Registries clusters.Registries
	Proxy      *clusters.Proxy
	// Nodes are the servers, then the agents, each by name.
	Nodes []FoundNode
	// Notes say what a spec cannot hold, and what its first plan will therefore show.
	Notes []string
}

// FoundNode is one of its nodes.
type FoundNode struct {
	Name, Address, HostKey string
	Version                string
	Role                   clusters.Role
	// K3sConfig holds JSON types, and leaves out what a spec says by other fields.
	K3sConfig map[string]any
	// SecretKeys are the keys of K3sConfig whose values must be kept encrypted.
	SecretKeys     []string
	KubeletArgs    map[string]string
	KubeletConfig  map[string]any
	Labels, Taints map[string]string
}

func (f *Found) note(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

func describe(visits []*visit) *Found {
	slices.SortFunc(visits, func(a, b *visit) int {
		return cmp.Or(strings.Compare(string(a.role()), string(b.role())), strings.Compare(a.name(), b.name()))
	})
	first := visits[0]
	setting := func(name string) string {
		return cmp.Or(strings.Join(first.config.settings[name], ","), k3sconf.Default(name))
	}
	f := &Found{
		Version: first.facts.Version, Token: cmp.Or(first.clusterToken(), first.config.token),
		AgentToken:   first.config.agentToken,
		PodCIDRs:     strings.Split(setting("cluster-cidr"), ","),
		ServiceCIDRs: strings.Split(setting("service-cidr"), ","),
		DNSDomain:    setting("cluster-domain"),
	}
	f.EmbeddedEtcd = first.hasEtcd() && (len(visits) == 1 || !visits[1].config.server)
	shared := f.findEndpoint(visits)
	f.findRegistries(visits)
	if proxy := first.config.proxy; slices.ContainsFunc(slices.Collect(maps.Values(proxy)), hasLogin) {
		f.note("the proxy has a login, which a spec cannot keep secret, so it is left out: on each host, move its "+
			"variables to %s or, on an agent, %s", k3sconf.Server.EnvFiles()[0], k3sconf.Agent.EnvFiles()[0])
	} else if len(proxy) > 0 {
		f.Proxy = &clusters.Proxy{HTTP: proxy["HTTP_PROXY"], HTTPS: proxy["HTTPS_PROXY"]}
		f.Proxy.NoProxy = strings.FieldsFunc(proxy["NO_PROXY"], func(r rune) bool { return r == ',' || r == ' ' })
		f.note(
			"the first plan adds to NO_PROXY what it lacks of the nodes' addresses, the CIDRs and the cluster domain")
	}
	for _, v := range visits {
		node := f.describeNode(v, shared)
		node.Version = v.facts.Version
		f.Nodes = append(f.Nodes, node)
		for _, name := range v.foreign() {
			f.note("%s keeps %s, which gitopsctl shows and never changes", v.name(), name)
		}
	}
	return f
}

func (v *visit) role() clusters.Role {
	if v.config.server {
		return clusters.ControlPlane
	}
	return clusters.Worker
}

// findEndpoint takes the address that nodes joined by, if all servers are certified for it.
// It returns the SANs that they all have.
func (f *Found) findEndpoint(visits []*visit) (shared []string) {
	shared = slices.DeleteFunc(slices.Clone(visits[0].config.settings["tls-san"]), func(name string) bool {
		return slices.ContainsFunc(visits, func(v *visit) bool {
			return v.config.server && !slices.Contains(v.config.settings["tls-san"], name)
		})
	})
	name := visits[0].hostname()
	f.Endpoint = apiURL(name, visits[0].config.apiPort())
	for _, v := range visits {
		joined, err := url.Parse(v.config.enrollment.Get("server"))
		if err == nil && slices.Contains(shared, joined.Hostname()) {
			name = joined.Hostname()
			f.Endpoint = apiURL(name, cmp.Or(joined.Port(), "443"))
			break
		}
	}
	f.CertSANs = slices.DeleteFunc(slices.Clone(shared), func(san string) bool { return san == name })
	return shared
}

// findRegistries carries registries.yaml over, if a spec can say it. Otherwise it stays the hosts' own.
func (f *Found) findRegistries(visits []*visit) {
	pulls := visits[0].config.pulls
	if why := whyNotInSpec(visits); why != "" {
		f.note("registries.yaml stays the hosts' own, and what the spec names is added to it: %s", why)
		return
	}
	mirrors := map[string][]string{}
	for registry, mirror := range pulls.Mirrors {
		bare := slices.ContainsFunc(mirror.Endpoint, func(url string) bool { return !strings.Contains(url, "://") })
		if len(mirror.Endpoint) > 0 && len(mirror.Rewrite) == 0 && !bare {
			mirrors[registry] = mirror.Endpoint
		}
	}
	if len(mirrors) == len(pulls.Mirrors) && len(pulls.Configs) == 0 {
		f.Mirrors = mirrors
	} else {
		f.Registries = pulls
	}
}

func whyNotInSpec(visits []*visit) string {
	pulls := visits[0].config.pulls
	for _, v := range visits {
		switch {
		case !reflect.DeepEqual(v.config.pulls, pulls):
			return "it differs between nodes"
		case !v.config.pullsWhole:
			return "K3s cannot read it on " + v.name()
		case !v.config.readsRegistries():
			return v.name() + " sets private-registry"
		}
	}
	if faults := k3sconf.CheckRegistries(pulls); len(faults) > 0 {
		return faults[0].Message
	}
	for _, mirror := range pulls.Mirrors {
		if slices.ContainsFunc(mirror.Endpoint, func(url string) bool { return hasLogin(url) || looksSecret(url) }) {
			return "a mirror's URL seems to hold a secret"
		}
	}
	return ""
}

func (f *Found) describeNode(v *visit, sharedSANs []string) FoundNode {
	// An unreadable record only means that fewer labels are taken over.
	owned, _ := nodemeta.Owned(v.object)
	flagged := nodemeta.Decoration{Labels: map[string]string{}, Taints: map[string]string{}}
	for _, item := range v.config.settings["node-label"] {
		key, _, _ := strings.Cut(item, "=")
		flagged.Labels[key] = ""
	}
	for _, item := range v.config.args["node-taint"] {
		key := item[:max(0, strings.IndexAny(item, "=:"))]
		flagged.Taints[key] = ""
	}
	has := owned.With(flagged).On(v.object)
	n := FoundNode{
		Name: v.name(), Address: v.address, HostKey: v.hostKey, Role: v.role(),
		K3sConfig: map[string]any{}, KubeletConfig: v.config.kubelet, Labels: has.Labels, Taints: has.Taints,
	}

	settings := maps.Clone(v.config.settings)
	for _, name := range []string{
		"node-name", "node-label", "node-taint", "cluster-cidr", "service-cidr", "cluster-domain",
	} {
		delete(settings, name)
	}
	settings["tls-san"] = slices.DeleteFunc(slices.Clone(settings["tls-san"]), func(san string) bool {
		return slices.Contains(sharedSANs, san)
	})
	// An extra argument is written as name=value, and the kubelet refuses a switch with an empty value.
	unfit := func(arg string) bool { return !strings.Contains(arg, "=") || looksSecret(arg) }
	if args := settings["kubelet-arg"]; len(argsByName(args)) == len(args) && !slices.ContainsFunc(args, unfit) {
		n.KubeletArgs, settings["kubelet-arg"] = argsByName(args), nil
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		values := settings[name]
		flag, known := k3sconf.Lookup(name)
		switch {
		case len(values) == 0:
		case !known || v.config.server && !flag.Server:
			f.note("%s sets %q, which is no flag that gitopsctl knows for it: the first plan removes it", n.Name, name)
		default:
			n.K3sConfig[name] = typedValue(flag.Type, values)
			if flag.Secret || slices.ContainsFunc(values, looksSecret) {
				n.SecretKeys = append(n.SecretKeys, name)
			}
		}
	}
	return n
}

func looksSecret(value string) bool { return redact.Likely(value) || redact.URLs(value) != value }

func typedValue(kind k3sconf.Type, values []string) any {
	switch kind {
	case k3sconf.List:
		items := make([]any, len(values))
		for i, value := range values {
			items[i] = value
		}
		return items
	case k3sconf.Bool:
		if value, err := strconv.ParseBool(values[0]); err == nil {
			return value
		}
	case k3sconf.Int:
		if value, err := strconv.Atoi(values[0]); err == nil {
			return value
		}
	}
	return values[0]
}
