package k3s

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

func (p *proposal) checkChange(o *observed) {
	if o.live.readable() {
		p.Block(configBlockers(o.Name, o.live, o.wanted)...)
	}
	p.Block(versionBlockers(o.Name, p.cluster.VersionField(o.Node), p.runningVersion(o), o.version)...)
}

// checkConfigs judges the configs as a whole, once all steps are known.
func (p *proposal) checkConfigs(ctx context.Context) error {
	for _, o := range slices.Concat(p.present(driver.Configured), p.present(driver.Blank)) {
		p.checkOverrides(o)
		p.checkSnapshotKeys(o)
		if o.presence == driver.Blank || p.Has(func(t driver.Task) bool { return t.Node == o.Name && t.Restart }) {
			p.checkBrokenFiles(o, o.wanted)
			p.checkAddresses(o)
		}
	}
	if p.rotatesTokens {
		return nil
	}
	return p.checkTokens(ctx, p.seen, func(o *observed) config { return o.wanted })
}

// checkAsTheyAre is for the steps that start K3s on the files that it has.
func (p *proposal) checkAsTheyAre(ctx context.Context) error {
	nodes := slices.DeleteFunc(slices.Clone(p.seen), func(o *observed) bool {
		return !p.Has(func(t driver.Task) bool { return t.Node == o.Name })
	})
	for _, o := range nodes {
		p.checkBrokenFiles(o, o.live)
	}
	return p.checkTokens(ctx, nodes, func(o *observed) config { return o.live })
}

// checkBrokenFiles keeps K3s from being started on a file that it cannot read. No undo would mend that.
func (p *proposal) checkBrokenFiles(o *observed, c config) {
	names := slices.DeleteFunc(slices.Clone(c.broken), func(name string) bool { return name == k3sconf.RegistriesFile })
	if c.readsRegistries() && !c.pullsWhole {
		names = append(names, k3sconf.RegistriesFile)
	}
	for _, name := range names {
		p.Block(plan.Blocker{
			Name: "broken-file", Target: o.Name,
			Message: fmt.Sprintf("K3s cannot read %s on %s, and would not start", name, o.Name),
			Hint:    "mend its YAML on the host, or delete it",
		})
	}
}

// judgeUpgrade says what a move between two versions of K3s risks.
func (p *proposal) judgeUpgrade(ctx context.Context, o *observed, running string, task *driver.Task) {
	from, err := version.Parse(running)
	to := version.MustParse(o.version)
	if err != nil {
		return
	}
	if task.Losses = driver.Downgraded("K3s", from, to); task.Losses == nil && to.Compare(from) < 0 {
		p.Warn("K3s %s to %s is a downgrade", from, to)
	}
	if !o.server() || to.CompareMinor(from) <= 0 {
		return
	}
	if _, asked := p.removedAPIs[to.Minor]; !asked {
		p.removedAPIs[to.Minor] = p.view.RemovedAPIs(ctx, to)
	}
	task.Losses = slices.Clone(p.removedAPIs[to.Minor])
	if o.wanted.externalDatastore() {
		task.NeedsPerson = "only a backup takes a minor upgrade back, and an external datastore gets no snapshot"
	}
}

// build is one binary of K3s.
type build struct {
	version string
	arch    k3sconf.Arch
}

// checksum returns the digest of a release's binary for an architecture, or adds a blocker.
func (p *proposal) checksum(ctx context.Context, o *observed, arch k3sconf.Arch) string {
	wanted := o.version
	if sum, asked := p.checksums[build{wanted, arch}]; asked {
		return sum
	}
	sum, locked, err := p.options.Releases.Checksum(ctx, wanted, arch)
	p.checksums[build{wanted, arch}] = sum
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
			Hint:    "check " + p.cluster.VersionField(o.Node) + ", the mirrors and the proxy",
		})
	case !locked:
		p.Warn("K3s %s is not in gitopsctl.lock, so its binary is checked against the release's own checksums only; "+
			"run gitopsctl lock", wanted)
	}
	p.Inputs = append(p.Inputs, sum)
	return sum
}
