package pullrequest

import (
	"errors"
	"fmt"
	"net/url"
	"slices"

	"io/fs"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/parallel/budget"
)

// concern is a reason to use no keys on a pull request's version of a cluster, whoever asks.
type concern struct {
	text string
	// grave is true when the pull request should not be merged either.
	grave bool
}

// trust is how far one version of one cluster may be used. Its zero value allows nothing.
type trust struct {
	// concerns say why nothing is allowed.
	concerns []concern
	// accepts checks the spec once more, after it is decrypted. While it is nil, nothing is decrypted.
	accepts func(*clusters.Cluster) bool
	// downloads says where downloads may lead, redirects included.
	downloads download.Guard
}

// branchTrust is for what is merged, which needs no examining.
var branchTrust = trust{accepts: func(*clusters.Cluster) bool { return true }, downloads: download.AnyHost}

// checkTrust examines a cluster before anything is decrypted, fetched or dialled.
func (s *Service) checkTrust(p *proposal, name string, account *budget.Account) (trust, error) {
	if p.pr.State == forge.Merged {
		return branchTrust, nil
	}
	concerns, err := s.secretConcerns(p, name)
	if err != nil {
		return trust{}, err
	}
	after, err := loadOffline(p.after, name)
	if err != nil {
		return trust{concerns: append(concerns, concern{text: "its spec does not load"})}, nil
	}
	// A cluster that is new, or broken on the branch, has nothing that is known.
	before, err := loadOffline(p.before, name)
	if err != nil {
		before = &clusters.Cluster{}
	}
	guard, refused := checkDownloads(p.policy, before, after)
	unknown := checkDestinations(p, before, after, account)
	if errors.Is(account.Err(), budget.ErrStopped) {
		return trust{}, account.Err()
	}
	for _, text := range slices.Concat(unknown, checkSnapshots(before, after), refused) {
		concerns = append(concerns, concern{text: text})
	}
	if len(concerns) > 0 {
		return trust{concerns: concerns}, nil
	}
	// Anyone can encrypt to our keys, and so hide things from an offline load.
	checked := reach(after)
	unchanged := func(decrypted *clusters.Cluster) bool { return reach(decrypted) == checked }
	return trust{accepts: unchanged, downloads: guard}, nil
}

// cluster returns a tree's cluster, to be used as far as it is trusted. The caller must close it.
func (s *Service) cluster(tree fs.FS, name string, t trust) openCluster {
	account := s.openAccount()
	cluster := s.host.Runner.Cluster(name, func() (*clusters.Cluster, error) {
		if t.accepts == nil {
			return nil, errors.New("this version of the cluster has not passed the trust checks")
		}
		spec, err := clusters.Load(tree, name, clusters.Options{Budget: account})
		if err == nil && !t.accepts(spec) {
			return nil, errors.New("an address, a download or a schematic depends on an encrypted value, " +
				"so it cannot be checked before the merge")
		}
		return spec, err
	}, t.downloads)
	return openCluster{cluster, account}
}

// reach is a digest of where a cluster's plan and apply connect to, and of what they send to the image factory.
func reach(c *clusters.Cluster) string {
	parts := append(downloads(c), c.Rollout.Snapshots.Dir)
	if s3 := c.Rollout.Snapshots.S3; s3 != nil {
		parts = append(parts, s3.Endpoint, s3.Bucket, s3.Prefix, s3.Region, fmt.Sprint(c.Rollout.Snapshots.Keep))
	}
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
		for _, proxy := range []string{c.Proxy.HTTP, c.Proxy.HTTPS} {
			all = append(all, destination{what: "proxy", address: urlHost(proxy)})
		}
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

func checkDestinations(p *proposal, before, after *clusters.Cluster, account *budget.Account) []string {
	known := map[destination]bool{}
	for _, d := range destinations(before) {
		// To stop trusting an unconfigured node is no new trust.
		known[d], known[destination{what: d.what, address: d.address}] = true, true
	}
	var refused []string
	var owners map[string]string
	for _, d := range destinations(after) {
		if known[d] {
			continue
		}
		if !hostMatches(p.policy.Addresses, d.address) {
			refused = append(refused, fmt.Sprintf(
				"the %s at %s is new or has a new identity, and is not among the policy's addresses",
				d.what, d.address))
			continue
		}
		if owners == nil {
			owners = nodeOwners(p, after.Folder, account)
		}
		if owner := owners[hostOf(d.address)]; owner != "" && (d.what == "node" || d.what == "endpoint") {
			refused = append(refused, fmt.Sprintf("%s is a node of the cluster %s", d.address, owner))
		}
	}
	return union(refused)
}

// nodeOwners maps the nodes of the branch's other clusters to those clusters. One SSH key often opens them all.
func nodeOwners(p *proposal, except string, account *budget.Account) map[string]string {
	owners := map[string]string{}
	names, _ := clusters.List(p.before)
	for _, name := range names {
		if c, err := loadWithin(account, p.before, name); err == nil && name != except {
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
	switch {
	case current.S3 == nil:
	// The server is sent the access key's ID in the clear, and a pull request could put any secret there.
	case old.S3 == nil || *current.S3 != *old.S3:
		refused = append(refused, "etcd snapshots would be sent to a new place, or with new credentials, at "+
			urlHost(current.S3.Endpoint))
	case current.Keep < old.Keep:
		refused = append(refused, "etcd snapshots would be deleted from the bucket, since fewer are kept")
	}
	if before.Folder != "" && len(union(old.Recipients, current.Recipients)) > len(union(old.Recipients)) {
		refused = append(refused, "etcd snapshots would be encrypted to a new recipient")
	}
	return refused
}

// checkDownloads allows the policy's hosts, and those that the branch's version of the cluster uses.
func checkDownloads(policy Policy, before, after *clusters.Cluster) (_ download.Guard, refused []string) {
	known, allowed := map[string]bool{}, slices.Clone(policy.downloadHosts())
	for _, source := range downloads(before) {
		known[source], allowed = true, append(allowed, urlHost(source))
	}
	allowed = union(allowed)
	if hostMatches(allowed, "github.com") {
		allowed = append(allowed, "*.githubusercontent.com") // Releases redirect there.
	}
	added := slices.DeleteFunc(downloads(after), func(source string) bool { return known[source] })
	if len(added) == 0 {
		// These are the branch's own downloads, and may be redirected as they would be for the branch.
		return download.AnyHost, nil
	}
	guard := func(host string) bool { return hostMatches(allowed, host) }
	for _, source := range added {
		if host := urlHost(source); !guard(host) {
			refused = append(refused, host+" is not among the policy's downloadHosts")
		}
	}
	return guard, union(refused)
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
