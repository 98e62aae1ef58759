package talos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const upgradeTimeout = 15 * time.Minute

func (r release) String() string {
	if r.schematic == "" {
		return "Talos " + r.version.String()
	}
	return fmt.Sprintf("Talos %s with schematic %.12s", r.version, r.schematic)
}

// installer is the config's image. Where a patch has frozen that at another version, the
// spec's own fields decide, or else the patch's image at the spec's version.
func (n *node) installer() string {
	release, image := n.driver.cluster.VersionOf(n.Node), n.rendered.text(talosdoc.InstallImage)
	specChooses := n.Schematic != nil || n.InstallImage != "" || n.SecureBoot
	switch named := installer.Parse(image); {
	case image != "" && (named.Version == "" || named.Version == release):
		return image
	case image == "" || specChooses || named.Repository == installer.Stock:
		return installer.Image(n.driver.cluster.Talos, n.Node)
	default:
		return named.Repository + ":" + release
	}
}

// namesSchematic reports whether the installer's name tells its schematic, or that it has none.
func (n *node) namesSchematic() bool {
	image := installer.Parse(n.installer())
	return image.Bare() || image.Schematic != ""
}

// wantedRelease keeps the booted schematic for an image whose name does not tell its own.
func (n *node) wantedRelease(booted release) release {
	wanted := release{version: version.MustParse(n.driver.cluster.VersionOf(n.Node)), schematic: booted.schematic}
	if n.namesSchematic() {
		wanted.schematic = schematicOf(installer.Parse(n.installer()).Schematic)
	}
	return wanted
}

func describeUpgrade(from, to release) string {
	switch {
	case from.version != to.version:
		return fmt.Sprintf("Talos %s to %s", from.version, to.version)
	case from.origin == lacksKernelArgs && from.schematic == to.schematic:
		return fmt.Sprintf("Talos %s again, for its schematic's kernel arguments", from.version)
	case from.schematic != to.schematic:
		return fmt.Sprintf("Talos %s to another schematic", from.version)
	}
	return fmt.Sprintf("Talos %s to another installer", from.version)
}

func (r *reading) releaseChanges(from, to release) (changes []plan.Change) {
	if from.version != to.version {
		changes = append(changes, plan.NewChange("talos.version", from.version.String(), to.version.String()))
	}
	if from.schematic != to.schematic {
		before, after := cmp.Or(from.schematic, "none"), cmp.Or(to.schematic, "none")
		change := plan.NewChange("schematic", before, after)
		if to.schematic != "" && !r.describesInstaller() {
			change.Note = "the spec has only its ID, so its extensions are not known"
		}
		changes = append(changes, change)
		changes = append(changes, r.newExtensions()...)
	}
	return changes
}

// newExtensions names those that come with the wanted installer. Those that go are the step's losses.
func (r *reading) newExtensions() (changes []plan.Change) {
	if !r.describesInstaller() {
		return nil
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(extensionsOf(r.node)))) {
		// A node reports an extension under a name of the extension's own, which may not be that of its image.
		has := slices.Contains(r.startup.built.extensions, name)
		if has || len(r.startup.built.extensions) == 0 && slices.Contains(r.extensions, path.Base(name)) {
			continue
		}
		for _, change := range confdiff.Values("extensions", nil, name, r.driver.redactor) {
			if r.assumed.unlisted != "" {
				change.Note = "the former installer may have it too; only a live plan can tell"
			}
			changes = append(changes, change)
		}
	}
	return changes
}

// checkRelease judges the way from the booted Talos to the wanted one.
func (p *planner) checkRelease(r *reading, wanted release) {
	from, to, field := r.booted.version, wanted.version, p.cluster.VersionField(r.Node)
	if !version.TalosManaged(from) && r.state.Live != r.state.Wanted {
		p.block(r, "talos-version", fmt.Sprintf("%s runs Talos %s, and only v1.%d to v1.%d are known to work",
			r.Name, from, version.OldestManaged, version.NewestManaged),
			"move the node into that range with talosctl upgrade")
	}
	insecure := !p.view.Offline && r.startup.unread == nil && !r.startup.secureBoot
	if insecure && installer.Parse(r.installer()).SecureBoot {
		p.Warn("%s does not boot with Secure Boot, although its installer is for it; only a reinstall turns it on",
			r.Name)
	}
	if blocker, skips := driver.SkippedMinor("Talos", field, from, to); skips {
		blocker.Final = !version.TalosInstallerAccepts(from, to)
		p.addBlocker(r, blocker)
	} else if to.CompareMinor(from) == 0 && to.Compare(from) < 0 {
		p.Warn("Talos %s to %s is a downgrade", from, to)
	}
	image := installer.Parse(r.installer())
	// A tag such as "latest" may be any version, so it serves only while the version stays.
	if named, numbered := image.Release(); image.Version != "" && named != to.Core() && (numbered || from != to) {
		p.forbid(r, "install-image",
			fmt.Sprintf("installImage names %s, so it cannot install Talos %s", image.Version, to),
			"leave the tag out of installImage, and it follows "+field)
	}
}

// checkSpread keeps the control planes' Talos within a minor of each other, from what they run to what they should.
func (p *planner) checkSpread() {
	var courses []driver.Course
	for _, r := range slices.Concat(p.runningControlPlanes(), p.joiningControlPlanes()) {
		course := driver.Course{Name: r.Name, To: r.goal().version}
		if r.state.Presence == driver.Configured {
			course.From = &r.booted.version
		}
		courses = append(courses, course)
	}
	p.Block(driver.Spread("Talos", courses)...)
}

// checkInstaller judges the wanted installer, which runs under the config that the route has reached.
func (r *route) checkInstaller() {
	n, active := r.reading, r.at.config
	if clash := n.platformClashUnder(active); clash != nil {
		r.addBlocker(n, *clash)
	} else if n.startup.unread != nil && n.startup.platform == "" {
		r.block(n, "platform", fmt.Sprintf("%s does not say which platform it runs on: %v", n.Name, n.startup.unread),
			"plan again")
	}
	waived := r.goal.version.Minor >= 14 && active.get("machine.install") == nil
	if !active.namesDisk() && n.needsInstallDisk() && !waived {
		r.block(n, "installer", "the installer refuses the config of "+n.Name+", which names no install disk",
			"set installDisk; an upgrade asks for one, and still keeps to the disk that Talos is on")
	}
	r.checkSecureBoot(n)
	r.checkKernelArgs()
}

// fetchInstaller has the node pull its installer while it still serves.
func (c *change) fetchInstaller(ctx context.Context, run driver.Run) error {
	// A mirror may hold the image although the factory is out of reach.
	registerErr := c.registerSchematic(ctx)
	run.Say("pulling the installer")
	var err error
	if c.from.version.Minor >= firstWithLifecycle {
		_, err = c.pullInstaller(ctx, run, c.installer())
	} else {
		// This proves only that the image exists: the upgrade pulls it again, into another store.
		err = c.pull(ctx, run, common.ContainerdNamespace_NS_SYSTEM, c.installer())
	}
	if err != nil {
		return errors.Join(err, registerErr)
	}
	return nil
}

func (n *node) pull(ctx context.Context, run driver.Run, namespace common.ContainerdNamespace, image string) error {
	err := n.writeSurely(ctx, run, upgradeTimeout, func(ctx context.Context, c *client.Client) error {
		//nolint:staticcheck // Its successor exists only from Talos 1.13.
		return failed("pull "+image, c.ImagePull(ctx, namespace, image))
	})
	if hasCode(err, codes.Unimplemented) {
		return nil
	}
	return err
}

// registerSchematic tells the factory what an ID stands for, which it cannot work out.
func (n *node) registerSchematic(ctx context.Context) error {
	if !n.describesInstaller() {
		return nil
	}
	factory := strings.TrimSuffix(cmp.Or(n.driver.cluster.Talos.Factory, "https://factory.talos.dev"), "/")
	reply, err := n.driver.downloads.Post(ctx, factory+"/schematics", "application/yaml", n.Schematic.YAML)
	if err != nil {
		return fmt.Errorf("register the schematic with the image factory: %w", err)
	}
	var registered struct {
		ID string `json:"id"`
	}
	if json.Unmarshal(reply, &registered) != nil || registered.ID != n.Schematic.ID {
		return errors.New("the image factory gives the schematic another ID than we do")
	}
	return nil
}
