package talos

import (
	"context"
	"maps"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// A node reports its version and its schematic, and not the installer that they came from. For an installer of which
// those two do not say everything, the record remembers the rest: its origin.

// originOf is a digest, since an image's name may hold a secret. It is "" where there is nothing to remember.
func originOf(image string) string {
	if origin := installer.Origin(image); origin != "" {
		return plan.Digest(origin)
	}
	return ""
}

// entry is the release as the record holds it. Its version tells when someone else has upgraded the node since.
func (r release) entry() string { return strings.TrimSpace(r.version.String() + " " + r.origin) }

// lacksKernelArgs is the origin of a Talos that was installed without its schematic's kernel arguments.
const lacksKernelArgs = "no-kernel-args"

// recordedOf returns the record's entry for what the node booted. If an installer has run in an earlier boot and its
// step was not seen through, that one's counts, and the next apply writes it down.
func (p *planner) recordedOf(r *reading) string {
	recorded := p.view.Record.Installers[r.Name]
	installed, found := p.view.Record.Installed[r.Name]
	if !found || p.waitingOn(r) != nil {
		return recorded
	}
	booted, origin, _ := strings.Cut(installed.Release, " ")
	if installed.Done && booted == r.booted.version.String() && recorded+origin != "" {
		recorded = installed.Release
	}
	p.InSync = append(p.InSync, func(record *kube.Record) {
		if record.Installed[r.Name] != installed {
			return
		}
		if delete(record.Installed, r.Name); recorded != "" {
			record.Installers[r.Name] = recorded
		}
	})
	return recorded
}

// findOrigin sets the origin of what the node booted. Where nothing tells, the node is not upgraded on suspicion.
func (p *planner) findOrigin(r *reading, wanted release) {
	recorded, origin, _ := strings.Cut(p.recordedOf(r), " ")
	configured := r.stored.active.text(talosdoc.InstallImage)
	// An upgrade by hand leaves the config's image behind.
	named, numbered := installer.Parse(configured).Release()
	current := configured != "" && (!numbered || named == r.booted.version.Core())
	stillLacksArgs := origin == lacksKernelArgs && len(r.startup.missingArgs()) > 0 && !r.makesOwnCmdline(r.wanted)
	switch {
	case r.getsMissingArgs() || stillLacksArgs:
		r.booted.origin = lacksKernelArgs
	case wanted.origin == "" && wanted.schematic != "" && wanted.schematic == r.booted.schematic:
		r.booted.origin = ""
	case p.view.Offline:
		r.booted.origin = r.assumed.origin
	case recorded == r.booted.version.String():
		r.booted.origin = origin
	case current && originOf(configured) != wanted.origin:
		r.booted.origin = originOf(configured)
	case wanted.origin == "" && r.booted.schematic == "" && len(r.extensions) > 0:
		// Only an installer of someone's own making has extensions and no schematic.
		r.booted.origin = plan.Digest(r.extensions...)
	default:
		r.booted.origin = wanted.origin
		if wanted.origin != "" && r.booted == wanted {
			p.Warn("it is unknown whether %s booted from %s: a node reports only its version and its schematic, "+
				"and gitopsctl has not installed or upgraded this one", r.Name, r.installer())
		}
	}
}

// remember returns the stage that records what nodes have booted. An empty entry forgets.
func remember(entries map[string]string) driver.Stage {
	return func(ctx context.Context, run driver.Run) error {
		if len(entries) == 0 {
			return nil
		}
		return run.Record(ctx, func(record *kube.Record) { noteInstallers(record, entries) })
	}
}

func noteInstallers(record *kube.Record, entries map[string]string) {
	maps.Copy(record.Installers, entries)
	maps.DeleteFunc(record.Installers, func(_, entry string) bool { return entry == "" })
}
