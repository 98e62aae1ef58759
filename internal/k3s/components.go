package k3s

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// component is a part of K3s that a server can be told not to run.
type component struct {
	name, without string
	// crds says whose CRDs its chart holds. Uninstalling the chart deletes their objects, unless gatewayAPI is set.
	crds string
	// cilium is true if Cilium does the same work.
	cilium bool
}

// packaged holds the items of "disable". K3s deletes every object of a disabled manifest.
var packaged = map[string]component{
	"traefik": {
		name: "Traefik", without: "its Ingresses need another controller", crds: "Traefik's and the Gateway API's",
	},
	"gateway-api-crd": {name: "the Gateway API", crds: "the Gateway API's"},
	"servicelb":       {name: "ServiceLB", without: "Services of type LoadBalancer lose their addresses"},
	"local-storage": {
		name: "the StorageClass local-path", without: "its volumes stay, but none is made or deleted any more",
	},
	"coredns":        {name: "CoreDNS", without: "pods resolve no names"},
	"metrics-server": {name: "metrics-server", without: "autoscalers get no metrics"},
	"runtimes":       {name: "K3s's RuntimeClasses", without: "no pod that names one can be made"},
}

// switches holds the flags that each turn one component off.
var switches = map[string]component{
	"disable-cloud-controller":   {name: "K3s's cloud controller", without: "nothing initialises a new Node"},
	"disable-controller-manager": {name: "kube-controller-manager", without: "nothing replaces a pod"},
	"disable-helm-controller":    {name: "K3s's Helm controller", without: "HelmCharts are no longer installed"},
	"disable-scheduler":          {name: "kube-scheduler", without: "new pods get no node"},
	"disable-kube-proxy":         {name: "kube-proxy", without: "Services are no longer routed", cilium: true},
	"disable-network-policy": {
		name: "the network policy controller", without: "NetworkPolicies are no longer enforced", cilium: true,
	},
}

// lostComponents lists what the cluster loses when a server starts on its wanted settings.
func (p *proposal) lostComponents(o *observed) []plan.Loss {
	if !o.wanted.server {
		return nil
	}
	// A server that joins is measured against those that run.
	running := []*observed{o}
	if o.presence != driver.Configured {
		running = slices.DeleteFunc(servers(p.seen), func(o *observed) bool { return o.presence != driver.Configured })
	}
	var before []k3sconf.Settings
	for _, server := range running {
		if server.live.readable() {
			before = append(before, server.live.settings)
		}
	}
	return append(p.newlyDisabled(before, o.wanted.settings), lostSnapshots(o)...)
}

// newlyDisabled gives the losses of what wanted turns off, and any of the servers before it ran.
func (p *proposal) newlyDisabled(before []k3sconf.Settings, wanted k3sconf.Settings) (losses []plan.Loss) {
	newly := func(flag, item string) bool {
		return slices.Contains(wanted[flag], item) &&
			slices.ContainsFunc(before, func(had k3sconf.Settings) bool { return !slices.Contains(had[flag], item) })
	}
	for _, item := range wanted["disable"] {
		if newly("disable", item) {
			losses = append(losses, p.lossesOfDisabling(item)...)
		}
	}
	for _, flag := range slices.Sorted(maps.Keys(switches)) {
		if c := switches[flag]; newly(flag, "true") && (!c.cilium || p.cluster.Cilium == nil) {
			losses = append(losses, c.loss())
		}
	}
	return losses
}

func (c component) loss() plan.Loss {
	return plan.Loss{Kind: plan.LostCapability, Target: c.name, Why: "it is disabled, so " + c.without}
}

func (p *proposal) lossesOfDisabling(item string) (losses []plan.Loss) {
	c, known := packaged[item]
	if !known {
		return []plan.Loss{{
			Kind: plan.LostData, Target: "the manifest " + item,
			Why: "if a server has a file of that name, K3s deletes it and all its objects",
		}}
	}
	if c.without != "" {
		losses = append(losses, c.loss())
	}
	if c.crds != "" && p.cluster.GatewayAPI == nil {
		losses = append(losses, plan.Loss{
			Kind: plan.LostData, Target: c.crds + " routes", Why: "K3s uninstalls the chart that holds their CRDs",
		})
	}
	return losses
}

// lostSnapshots is the loss in keeping fewer of K3s's own snapshots.
func lostSnapshots(o *observed) []plan.Loss {
	kept := func(c config) int {
		count, _ := strconv.Atoi(cmp.Or(c.settings.Get("etcd-snapshot-retention"), "5"))
		return count
	}
	// K3s takes a number below one for no limit.
	before, after := kept(o.live), kept(o.wanted)
	if !o.survey.hasEtcd() || after < 1 || before >= 1 && after >= before {
		return nil
	}
	return []plan.Loss{{
		Kind: plan.LostData, Target: "K3s's etcd snapshots",
		Why: fmt.Sprintf("all but the newest %d are deleted", after),
	}}
}
