// Package gateway knows the Gateway API bundles: where they are, and which follows which.
package gateway

import (
	"cmp"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// The channels.
const (
	Standard     = "standard"
	Experimental = "experimental"
)

// URL returns the bundle's address as the lock names it: before mirrors.
func URL(g *clusters.GatewayAPI) string {
	if g.URL != "" {
		return g.URL
	}
	return "https://github.com/kubernetes-sigs/gateway-api/releases/download/" + g.Version + "/" + cmp.Or(g.Channel, Standard) + "-install.yaml"
}
