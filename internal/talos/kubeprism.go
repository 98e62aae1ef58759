package talos

import (
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// kubePrismPort returns the port on which the node's own balancer offers the Kubernetes API, if that is on.
func (c *config) kubePrismPort() (port uint16, on bool) {
	settings := c.get("machine.features.kubePrism")
	port = portNumber(yamlnode.Text(settings, "port"), constants.DefaultKubePrismPort)
	return port, yamlnode.True(settings, "enabled")
}

// dialledPort returns the port of KubePrism that a control plane writes into kube-proxy and flannel, if it does.
func (c *config) dialledPort() (port uint16, dials bool) {
	port, on := c.kubePrismPort()
	runsEither := c.runsFlannel() || !yamlnode.True(c.get("cluster.proxy"), "disabled")
	return port, on && runsEither && c.role() == clusters.ControlPlane
}

func (c *config) offers(port uint16) bool {
	own, on := c.kubePrismPort()
	return on && own == port
}

// checkKubePrism holds every node to the port that kube-proxy and flannel dial, since one DaemonSet serves them all.
func (p *planner) checkKubePrism() {
	var now, then []uint16
	note := func(ports *[]uint16, c *config) {
		if port, dials := c.dialledPort(); dials && !slices.Contains(*ports, port) {
			*ports = append(*ports, port)
		}
	}
	for _, r := range p.readings {
		if r.state.Presence == driver.Configured {
			note(&now, r.stored.active)
		}
		if c := r.configAfterPlan(); c != nil {
			note(&then, c)
		}
	}
	for _, r := range p.readings {
		after, before := r.configAfterPlan(), r.stored.active
		if after == nil {
			continue
		}
		for _, port := range then {
			if after.offers(port) {
				continue
			}
			message := fmt.Sprintf("kube-proxy and flannel dial KubePrism on port %d, which %s does not offer",
				port, r.Name)
			if before != nil && !before.offers(port) && slices.Contains(now, port) || r.HasSealedPatch() {
				p.Warn("%s", message)
			} else {
				p.block(r, "kubeprism", message,
					"give every node the control planes' KubePrismConfig, or machine.features.kubePrism")
			}
		}
		closes := func(port uint16) bool { return before.offers(port) && !after.offers(port) }
		if before != nil && slices.ContainsFunc(now, closes) {
			p.Warn("from a node's change of KubePrism until the sync at the end, its kube-proxy and flannel " +
				"cannot reach the API, and its Services do not follow their pods")
		}
	}
}

// configAfterPlan returns nil for a node that is then no part of the cluster, or of which nothing is known.
func (r *reading) configAfterPlan() *config {
	switch {
	case r.State == clusters.Present && (r.state.Presence == driver.Configured || r.state.Presence == driver.Blank):
		return r.wanted
	case r.State == clusters.Paused && r.state.Presence == driver.Configured:
		return r.stored.active
	}
	return nil
}
