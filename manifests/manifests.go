// Package manifests lists and checks a cluster's add-ons: Gateway API, Cilium and the
// spec's own manifests. It touches no file and no network.
package manifests

import (
	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/addons/kubevip"
)

// Build returns a cluster's manifests in the order in which they are applied: those that vip and
// gatewayAPI imply, then the spec's own. Each has either a URL, before mirrors, or its Content.
// Cilium is not among them, as it is a Helm release.
func Build(c *clusters.Cluster) ([]clusters.Manifest, error) {
	var implied []clusters.Manifest
	vip, err := kubevip.Manifest(c)
	if err != nil {
		return nil, err
	}
	if vip != nil {
		implied = append(implied, clusters.Manifest{Name: kubevip.Name, Content: vip, Sync: clusters.Managed})
	}
	if c.GatewayAPI != nil {
		url := gateway.URL(c.GatewayAPI)
		implied = append(implied, clusters.Manifest{Name: gateway.Name, URL: url, Sync: clusters.Managed})
	}
	return append(implied, c.Manifests...), nil
}
