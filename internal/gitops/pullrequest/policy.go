package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// policyFile, at the fleet's root, is only ever read from the watched branch.
const policyFile = "pull-requests.yaml"

// teamPrefix marks an entry of a list of people as a team, or a GitLab group.
const teamPrefix = "team:"

// publicHosts serve the releases and images that a spec uses by default.
var publicHosts = []string{"github.com", "*.githubusercontent.com", "factory.talos.dev"}

// Policy says who may do what from a pull request. Its zero value allows only offline diffs.
type Policy struct {
	// Plan lists who may have a cluster read. Whoever may apply may plan.
	Plan  []string `yaml:"plan"`
	Apply []string `yaml:"apply"`
	// Approvers lists whose approvals count. It defaults to Apply.
	Approvers []string `yaml:"approvers"`
	// Approvals is how many the current head needs for an apply before the merge. It defaults to one.
	Approvals *int `yaml:"approvals"`
	// DownloadHosts are the hosts that a pull request may add downloads from. It defaults to publicHosts.
	DownloadHosts []string `yaml:"downloadHosts"`
	// Addresses are the networks and names at which a pull request may add nodes, endpoints and proxies.
	Addresses []string `yaml:"addresses"`
}

// readPolicy returns the zero policy for a tree that has none.
func readPolicy(tree fs.FS) (Policy, error) {
	data, err := fs.ReadFile(tree, policyFile)
	if errors.Is(err, fs.ErrNotExist) {
		return Policy{}, nil
	}
	if err != nil {
		return Policy{}, err
	}
	var file struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string `yaml:"kind"`
		Policy     `yaml:",inline"`
	}
	if _, err = yamlnode.Decode(data, &file); err == nil {
		err = file.check()
	}
	if err == nil && (file.APIVersion != "gitopsctl/v1" || file.Kind != "PullRequestPolicy") {
		err = errors.New("it must have apiVersion: gitopsctl/v1 and kind: PullRequestPolicy")
	}
	if err != nil {
		return Policy{}, fmt.Errorf("%s: %w", policyFile, err)
	}
	return file.Policy, nil
}

func (p Policy) check() error {
	if p.approvals() < 0 {
		return errors.New("approvals cannot be negative")
	}
	for _, who := range slices.Concat(p.Plan, p.Apply, p.Approvers) {
		if !strings.HasPrefix(who, teamPrefix) && (who == "" || strings.ContainsAny(who, "/*, ")) {
			return fmt.Errorf("%q is neither a login nor like team:org/name", who)
		}
	}
	for _, pattern := range slices.Concat(p.DownloadHosts, p.Addresses) {
		if _, err := netip.ParsePrefix(pattern); err != nil && strings.Contains(pattern, "/") {
			return fmt.Errorf("%q is neither a host, such as *.example.com, nor a network, such as 192.0.2.0/24",
				pattern)
		}
	}
	return nil
}

func (p Policy) planners() []string { return slices.Concat(p.Plan, p.Apply) }

func (p Policy) approvers() []string {
	if p.Approvers == nil {
		return p.Apply
	}
	return p.Approvers
}

func (p Policy) approvals() int {
	if p.Approvals == nil {
		return 1
	}
	return *p.Approvals
}

func (p Policy) downloadHosts() []string {
	if p.DownloadHosts == nil {
		return publicHosts
	}
	return p.DownloadHosts
}

// listed reports whether a list names the user, or a team that the user is in now.
func listed(ctx context.Context, f forge.Forge, list []string, user string) (bool, error) {
	if user == "" {
		return false, nil
	}
	isUser := func(who string) bool { return strings.EqualFold(strings.TrimPrefix(who, "@"), user) }
	if slices.ContainsFunc(list, isUser) {
		return true, nil
	}
	for _, who := range list {
		if team, isTeam := strings.CutPrefix(who, teamPrefix); isTeam {
			// A team that does not exist has no members.
			member, err := f.InTeam(ctx, team, user)
			if member || (err != nil && !errors.Is(err, forge.ErrNotFound)) {
				return member, err
			}
		}
	}
	return false, nil
}

// hostMatches reports whether an address, with or without a port, is among the patterns.
// A name is never resolved: whoever owns it could point it anywhere later.
func hostMatches(patterns []string, address string) bool {
	address = strings.ToLower(address)
	host := hostOf(address)
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if network, err := netip.ParsePrefix(pattern); err == nil {
			ip, err := netip.ParseAddr(host)
			return err == nil && network.Contains(ip.Unmap())
		}
		pattern = strings.ToLower(pattern)
		matched, _ := path.Match(pattern, host)
		return matched || pattern == address
	})
}

func hostOf(address string) string { return clusters.Node{Address: address}.Host() }
