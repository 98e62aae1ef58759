// Package gateway knows the Gateway API bundles: where they are, and which one a CRD is from.
// It touches no file and no network.
package gateway

import (
	"cmp"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/spec/mirror"
)

// Name names the bundle among a cluster's manifests.
const Name = "gateway-api"

const releasesURL = "https://github.com/kubernetes-sigs/gateway-api/releases/download/"

// The channels.
const (
	Standard     = "standard"
	Experimental = "experimental"
)

// URL returns the bundle's address as the lock names it: before mirrors.
func URL(g *clusters.GatewayAPI) string {
	return cmp.Or(g.URL, releasesURL+g.Version+"/"+cmp.Or(g.Channel, Standard)+"-install.yaml")
}

// NodeURL returns where a node downloads the bundle: from its first mirror,
// if it has one. It is empty for a cluster without Gateway API.
func NodeURL(c *clusters.Cluster) string {
	if c.GatewayAPI == nil {
		return ""
	}
	return mirror.URLs(c.Mirrors, URL(c.GatewayAPI))[0]
}
