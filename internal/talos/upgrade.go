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

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const (
	installImage   = "machine.install.image"
	upgradeTimeout = 15 * time.Minute
)

func (r release) String() string {
	if r.schematic == "" {
		return "Talos " + r.version.String()
	}
	return fmt.Sprintf("Talos %s with schematic %.12s", r.version, r.schematic)
}

// installer is the config's image. Where a patch has frozen that at another version, the
// spec's own fields decide, or else the patch's image at the spec's version.
func (n *node) installer() string {
	talos, image := n.driver.cluster.Talos, n.wanted.text(installImage)
	switch named := installer.Parse(image); {
	case image != "" && (named.Version == "" || named.Version == talos.Version):
		return image
	case image == "" || n.Schematic != nil || n.InstallImage != "" || n.SecureBoot || named.Repository == stockRepository:
		return installer.Image(talos, n.Node)
	default:
		return named.Repository + ":" + talos.Version
	}
}

// wantedRelease keeps the booted schematic for an image whose name does not tell its own.
func (n *node) wantedRelease(booted release) release {
	wanted := release{version: version.MustParse(n.driver.cluster.Talos.Version), schematic: booted.schematic}
	if image := installer.Parse(n.installer()); image.Schematic != "" || n.InstallImage == "" && image.Repository == stockRepository {
		wanted.schematic = schematicOf(image.Schematic)
	}
	return wanted
}

const stockRepository = "ghcr.io/siderolabs/installer"

func describeUpgrade(from, to release) string {
	if from.version == to.version {
		return fmt.Sprintf("Talos %s to another schematic", from.version)
	}
	return fmt.Sprintf("Talos %s to %s", from.version, to.version)
}

func releaseChanges(from, to release) (changes []plan.Change) {
	if from.version != to.version {
		changes = append(changes, plan.Change{Op: plan.Changed, Path: "talos.version", Before: from.version.String(), After: to.version.String()})
	}
	if from.schematic != to.schematic {
		changes = append(changes, plan.Change{Op: plan.Changed, Path: "schematic", Before: cmp.Or(from.schematic, "none"), After: cmp.Or(to.schematic, "none")})
	}
	return changes
}

// checkRelease judges the way from the booted Talos to the wanted one.
func (p *planner) checkRelease(ctx context.Context, r *reading, wanted release) {
	from, to := r.booted.version, wanted.version
	if !version.TalosManaged(from) && r.state.Live != r.state.Wanted {
		p.block(r, "talos-version", fmt.Sprintf("%s runs Talos %s, and only v1.%d to v1.%d are known to work", r.Name, from, version.OldestManaged, version.NewestManaged),
			"move the node into that range with talosctl upgrade")
	}
	if r.booted == wanted {
		return
	}

	if distance := to.Minor - from.Minor; distance > 1 || distance < -1 {
		next := version.Version{Major: from.Major, Minor: from.Minor + distance/max(distance, -distance)}
		p.addBlocker(r, plan.Blocker{
			Name: "version-step", Final: !version.TalosInstallerAccepts(from, to),
			Message: fmt.Sprintf("Talos %s to %s skips a minor version", from, to),
			Hint:    fmt.Sprintf("set talos.version to the newest %s release first", next.MinorString()),
		})
	} else if to.Compare(from) < 0 {
		p.warn("Talos %s to %s is a downgrade", from, to)
	}
	image := installer.Parse(r.installer())
	if image.Version != "" && image.Version != p.cluster.Talos.Version {
		p.forbid(r, "install-image", fmt.Sprintf("installImage names %s, so it cannot install Talos %s", image.Version, to),
			"leave the tag out of installImage, and it follows talos.version")
	}
	p.warnOfLosses(ctx, r, wanted, image)
}

func (p *planner) warnOfLosses(ctx context.Context, r *reading, wanted release, image installer.Reference) {
	var kept []string
	if r.Schematic != nil {
		kept = r.Schematic.Extensions
	}
	lost := slices.DeleteFunc(slices.Clone(r.extensions), func(name string) bool {
		return slices.ContainsFunc(kept, func(full string) bool { return strings.HasPrefix(path.Base(full), name) })
	})
	listed := wanted.schematic == "" || r.Schematic != nil && r.Schematic.ID == wanted.schematic && len(r.Schematic.YAML) > 0
	switch {
	case len(lost) == 0 || wanted.schematic == r.booted.schematic && wanted.schematic != "":
	case listed:
		p.warn("%s loses its extensions %s", r.Name, strings.Join(lost, ", "))
	default:
		p.warn("%s keeps its extensions %s only if the new image has them", r.Name, strings.Join(lost, ", "))
	}

	_ = r.reread(ctx, func(ctx context.Context, c *client.Client) error {
		security, err := safe.StateGetByID[*runtime.SecurityState](ctx, c.COSI, runtime.SecurityStateID)
		if err == nil && security.TypedSpec().SecureBoot && !image.SecureBoot {
			p.warn("%s boots with Secure Boot, and its new installer is not a Secure Boot image; set secureBoot: true", r.Name)
		}
		return failed("read the security state", err)
	})
}

// fetchInstaller has the node pull its installer while it still serves.
func (c *change) fetchInstaller(ctx context.Context, run driver.Run) error {
	// A mirror may hold the image although the factory is out of reach.
	registerErr := c.registerSchematic(ctx)
	run.Say("pulling the installer")
	if err := c.pull(ctx, run, common.ContainerdNamespace_NS_SYSTEM, c.installer()); err != nil {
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
	if n.Schematic == nil || len(n.Schematic.YAML) == 0 || installer.Parse(n.installer()).Schematic != n.Schematic.ID {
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
