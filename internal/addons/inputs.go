package addons

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gateway"
	"github.com/gitopsctl/gitopsctl/internal/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/mirror"
)

// ManifestURLs returns the remote manifests of a cluster, before mirrors.
func ManifestURLs(c *clusters.Cluster) []string {
	var urls []string
	if c.GatewayAPI != nil {
		urls = append(urls, gateway.URL(c.GatewayAPI))
	}
	for _, m := range c.Manifests {
		if m.URL != "" && !slices.Contains(urls, m.URL) {
			urls = append(urls, m.URL)
		}
	}
	return urls
}

// Sources returns every URL that planning or applying a cluster could download, after mirrors,
// and the proxies on the way. It needs no keys.
func Sources(c *clusters.Cluster) []string {
	urls := ManifestURLs(c)
	if c.K3s != nil {
		urls = slices.Concat(urls, k3sconf.ChecksumURLs(c.K3s.Version), k3sconf.BinaryURLs(c.K3s.Version))
	}
	var sources []string
	for _, url := range urls {
		sources = append(sources, mirror.URLs(c.Mirrors, url)...)
	}
	if c.Proxy != nil {
		sources = append(sources, c.Proxy.HTTP, c.Proxy.HTTPS)
	}
	slices.Sort(sources)
	return slices.DeleteFunc(slices.Compact(sources), func(url string) bool { return url == "" })
}
