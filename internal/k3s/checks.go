package k3s

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

func (p *proposal) checkChange(o *observed) {
	before := o.live
	if token := o.survey.clusterToken(); token != "" {
		// The datastore's token counts: after "k3s token rotate" the files are merely behind.
		before.token = token
	}
	if !slices.Contains(before.broken, k3sconf.ConfigFile) {
		p.Block(configBlockers(o.Name, before, o.wanted)...)
	}
	p.Block(versionBlockers(o.Name, p.runningVersion(o), p.cluster.K3s.Version)...)
}

func (p *proposal) warnOfUpgrade(o *observed, running string) {
	if !o.wanted.server {
		return
	}
	if o.wanted.externalDatastore() {
		p.Warn("the datastore is external, so no snapshot is taken: back it up before the upgrade")
	}
	from, err := version.Parse(running)
	bridge := version.MustParse("v1.33.7+k3s3")
	skipsBridge := from.Compare(bridge) < 0 && version.MustParse(p.cluster.K3s.Version).Minor > bridge.Minor
	if err == nil && o.survey.hasEtcd() && skipsBridge {
		p.Warn("K3s v1.34 brings etcd 3.6, which should follow etcd 3.5.26: upgrade to %s or later first", bridge)
	}
}

// checkSkew refuses to move past a server that this plan cannot move.
func (p *proposal) checkSkew() {
	wanted := version.MustParse(p.cluster.K3s.Version)
	for _, name := range slices.Sorted(maps.Keys(p.view.Nodes)) {
		object := p.view.Nodes[name]
		moves := slices.ContainsFunc(p.seen, func(o *observed) bool {
			return o.kubeName == name && o.State != clusters.Paused
		})
		running, err := version.Parse(object.Status.NodeInfo.KubeletVersion)
		upgrades := p.Has(func(t driver.Task) bool { return t.Action == plan.Upgrade })
		serverBehind := err == nil && object.Labels[controlPlaneLabel] == "true" && running.CompareMinor(wanted) < 0
		if upgrades && !moves && serverBehind {
			p.Block(plan.Blocker{
				Name:    "version-step",
				Message: fmt.Sprintf("the server %s stays on %s, and no kubelet may lead an API server", name, running),
				Hint:    "give it state: present, or remove it with state: absent",
			})
		}
	}
}

func (p *proposal) warnOfForeignFiles(o *observed) {
	s := o.survey
	for _, name := range s.foreign() {
		keys := k3sconf.Settings{}
		if !strings.HasPrefix(name, k3sconf.DropInDir) || keys.Merge(s.files[name]) != nil || len(keys) == 0 {
			p.Warn("%s has %s, which is not ours and is left alone", o.Name, name)
			continue
		}
		names := slices.Sorted(maps.Keys(keys))
		text := fmt.Sprintf("%s has %s, which is not ours and is left alone; it sets %s",
			o.Name, name, strings.Join(names, ", "))
		overridden := slices.DeleteFunc(names, func(key string) bool {
			lost := func(item string) bool { return !slices.Contains(o.wanted.settings[key], item) }
			return !slices.ContainsFunc(o.spec.settings[key], lost)
		})
		if len(overridden) > 0 {
			text += ", and overrides the spec's " + strings.Join(overridden, ", ")
		}
		p.Warn("%s", text)
	}
}

// checksum returns the digest of the binary for an architecture, or adds a blocker.
func (p *proposal) checksum(ctx context.Context, arch k3sconf.Arch) string {
	if sum, asked := p.checksums[arch]; asked {
		return sum
	}
	wanted := p.cluster.K3s.Version
	sum, locked, err := p.options.Releases.Checksum(ctx, wanted, arch)
	p.checksums[arch] = sum
	switch {
	case errors.Is(err, download.ErrMismatch):
		p.Block(plan.Blocker{
			Name: "checksum", Final: true,
			Message: fmt.Sprintf("the checksums of K3s %s are not the locked ones: %v", wanted, err),
			Hint:    "find out why the release changed before you run gitopsctl lock again",
		})
	case err != nil:
		p.Block(plan.Blocker{
			Name: "download", Final: true,
			Message: fmt.Sprintf("the checksums of K3s %s cannot be read: %v", wanted, err),
			Hint:    "check k3s.version, the mirrors and the proxy",
		})
	case !locked:
		p.Warn("K3s %s is not in gitopsctl.lock, so its binary is checked against the release's own checksums only; "+
			"run gitopsctl lock", wanted)
	}
	p.Inputs = append(p.Inputs, sum)
	return sum
}
