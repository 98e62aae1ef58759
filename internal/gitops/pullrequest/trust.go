package pullrequest

import (
	"errors"
	"fmt"
	"net/url"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

// concern is a reason to use no keys on a pull request's version of a cluster, whoever asks.
type concern struct {
	text string
	// grave is true when the pull request should not be merged either.
	grave bool
}

// clearance is the verdict on one cluster of a pull request.
type clearance struct {
	concerns []concern
	// hosts are where downloads may lead, redirects included. It is nil if the pull request adds no download.
	hosts []string
	// reach is a digest of what was examined. It is empty for the branch itself, which needs no examining.
	reach string
}

// clear examines a cluster before anything is decrypted, fetched or dialled.
func (s *Service) clear(p *proposal, name string) (clearance, error) {
	var verdict clearance
	if p.pr.State == forge.Merged {
		return verdict, nil
	}
	var err error
	if verdict.concerns, err = s.secretConcerns(p, name); err != nil {
		return verdict, err
	}
	after, err := loadOffline(p.after, name)
	if err != nil {
		verdict.concerns = append(verdict.concerns, concern{text: "its spec does not load"})
		return verdict, nil
	}
	// A cluster that is new, or broken on the branch, has nothing that is known.
	before, err := loadOffline(p.before, name)
	if err != nil {
		before = &clusters.Cluster{}
	}
	hosts, refused := checkDownloads(p.policy, before, after)
	verdict.hosts, verdict.reach = hosts, reach(after)
	for _, text := range slices.Concat(checkDestinations(p, before, after), checkSnapshots(before, after), refused) {
		verdict.concerns = append(verdict.concerns, concern{text: text})
	}
	return verdict, nil
}

// reach is a digest of where a cluster's plan and apply connect to, and of what they send to the image factory.
func reach(c *clusters.Cluster) string {
	parts := append(downloads(c), c.Rollout.Snapshots.Dir)
	for _, d := range destinations(c) {
		parts = append(parts, d.address)
	}
	for _, n := range c.Nodes {
		if n.Schematic != nil {
			parts = append(parts, string(n.Schematic.YAML))
		}
	}
	return digest(parts...)
}

// confirm checks the decrypted spec. Anyone can encrypt to our keys, and so hide things from an offline load.
func (c clearance) confirm(decrypted *clusters.Cluster) error {
	if c.reach != "" && c.reach != reach(decrypted) {
		return errors.New("an address, a download or a schematic depends on an encrypted value, so it cannot be checked before the merge")
	}
	return nil
}

// allows keeps the downloads to the cleared hosts.
func (c clearance) allows(host string) bool { return c.hosts == nil || hostMatches(c.hosts, host) }

// destination is somewhere that receives a cluster's credentials or its config.
type destination struct {
	what, address string
	// identity is what is believed of the far end, such as its SSH host key.
	identity string
}

func destinations(c *clusters.Cluster) []destination {
	all := []destination{{what: "endpoint", address: urlHost(c.Kubernetes.Endpoint)}}
	if c.VIP != nil {
		all = append(all, destination{what: "endpoint", address: c.VIP.Address})
	}
	if c.Proxy != nil {
		all = append(all, destination{what: "proxy", address: urlHost(c.Proxy.HTTP)}, destination{what: "proxy", address: urlHost(c.Proxy.HTTPS)})
	}
	for _, n := range c.Nodes {
		identity := ""
		if n.Enroll != nil {
			identity = fmt.Sprint(*n.Enroll)
		}
		if n.SSH != nil {
			identity = n.SSH.HostKey
			if jump := n.SSH.Jump; jump != nil {
				all = append(all, destination{"jump host", jump.Address, jump.HostKey})
			}
		}
		all = append(all, destination{"node", n.Address, identity}, destination{"node", n.PreviousAddress, identity})
	}
	return slices.DeleteFunc(all, func(d destination) bool { return d.address == "" })
}

func checkDestinations(p *proposal, before, after *clusters.Cluster) []string {
	known := destinations(before)
	var refused []string
	var owners map[string]string
	for _, d := range destinations(after) {
		// To stop trusting an unconfigured node is no new trust.
		if slices.ContainsFunc(known, func(k destination) bool {
			return k.what == d.what && k.address == d.address && (k.identity == d.identity || d.identity == "")
		}) {
			continue
		}
		if !hostMatches(p.policy.Addresses, d.address) {
			refused = append(refused, fmt.Sprintf(
				"the %s at %s is new or has a new identity, and is not among the policy's addresses", d.what, d.address))
			continue
		}
		if owners == nil {
			owners = nodeOwners(p, after.Folder)
		}
		if owner := owners[hostOf(d.address)]; owner != "" && (d.what == "node" || d.what == "endpoint") {
			refused = append(refused, fmt.Sprintf("%s is a node of the cluster %s", d.address, owner))
		}
	}
	return union(refused)
}

// nodeOwners maps the nodes of the branch's other clusters to those clusters. One SSH key often opens them all.
func nodeOwners(p *proposal, except string) map[string]string {
	owners := map[string]string{}
	names, _ := clusters.List(p.before)
	for _, name := range names {
		if c, err := loadOffline(p.before, name); err == nil && name != except {
			for _, n := range c.Nodes {
				owners[n.Host()] = name
			}
		}
	}
	return owners
}

// checkSnapshots guards etcd snapshots, which hold every Secret of the cluster.
func checkSnapshots(before, after *clusters.Cluster) []string {
	var refused []string
	old, current := before.Rollout.Snapshots, after.Rollout.Snapshots
	if current.Dir != "" && current.Dir != old.Dir {
		refused = append(refused, "etcd snapshots would be written to a new folder, "+current.Dir)
	}
	if before.Folder != "" && len(union(old.Recipients, current.Recipients)) > len(union(old.Recipients)) {
		refused = append(refused, "etcd snapshots would be encrypted to a new recipient")
	}
	return refused
}

// checkDownloads allows the policy's hosts, and those that the branch's version of the cluster uses.
func checkDownloads(policy Policy, before, after *clusters.Cluster) (hosts, refused []string) {
	known, allowed := downloads(before), slices.Clone(policy.downloadHosts())
	for _, source := range known {
		allowed = append(allowed, urlHost(source))
	}
	if hostMatches(allowed, "github.com") {
		allowed = append(allowed, "*.githubusercontent.com") // Releases redirect there.
	}
	for _, source := range downloads(after) {
		if slices.Contains(known, source) {
			continue
		}
		hosts = allowed
		if host := urlHost(source); !hostMatches(allowed, host) {
			refused = append(refused, host+" is not among the policy's downloadHosts")
		}
	}
	return hosts, union(refused)
}

// downloads returns the URLs that a plan or an apply may fetch, or send a schematic to.
func downloads(c *clusters.Cluster) []string {
	direct := *c
	direct.Proxy = nil // A proxy is a destination.
	sources := addons.Sources(&direct)
	if c.Talos != nil && c.Talos.Factory != "" {
		sources = append(sources, c.Talos.Factory)
	}
	return sources
}

// urlHost returns a URL's host and port, or the text itself if it has none.
func urlHost(text string) string {
	if u, err := url.Parse(text); err == nil && u.Host != "" {
		return u.Host
	}
	return text
}
