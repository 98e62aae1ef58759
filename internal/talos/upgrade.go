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
	talos, image := n.driver.cluster.Talos, n.wanted.text(talosdoc.InstallImage)
	specChooses := n.Schematic != nil || n.InstallImage != "" || n.SecureBoot
	switch named := installer.Parse(image); {
	case image != "" && (named.Version == "" || named.Version == talos.Version):
		return image
	case image == "" || specChooses || named.Repository == installer.Stock:
		return installer.Image(talos, n.Node)
	default:
		return named.Repository + ":" + talos.Version
	}
}

// wantedRelease keeps the booted schematic for an image whose name does not tell its own.
func (n *node) wantedRelease(booted release) release {
	wanted := release{version: version.MustParse(n.driver.cluster.Talos.Version), schematic: booted.schematic}
	image := installer.Parse(n.installer())
	if stock := n.InstallImage == "" && image.Repository == installer.Stock; stock || image.Schematic != "" {
		wanted.schematic = schematicOf(image.Schematic)
	}
	return wanted
}

func describeUpgrade(from, to release) string {
	if from.version == to.version {
		return fmt.Sprintf("Talos %s to another schematic", from.version)
	}
	return fmt.Sprintf("Talos %s to %s", from.version, to.version)
}

func releaseChanges(from, to release) (changes []plan.Change) {
	if from.version != to.version {
		changes = append(changes, plan.NewChange("talos.version", from.version.String(), to.version.String()))
	}
	if from.schematic != to.schematic {
		before, after := cmp.Or(from.schematic, "none"), cmp.Or(to.schematic, "none")
		changes = append(changes, plan.NewChange("schematic", before, after))
	}
	return changes
}

// checkRelease judges the way from the booted Talos to the wanted one.
func (p *planner) checkRelease(ctx context.Context, r *reading, wanted release) {
	from, to := r.booted.version, wanted.version
	if !version.TalosManaged(from) && r.state.Live != r.state.Wanted {
		p.block(r, "talos-version", fmt.Sprintf("%s runs Talos %s, and only v1.%d to v1.%d are known to work",
			r.Name, from, version.OldestManaged, version.NewestManaged),
			"move the node into that range with talosctl upgrade")
	}
	image := installer.Parse(r.installer())
	// The node is asked only when the answer could matter to this plan.
	hadSecureImage := installer.Parse(r.stored.active.text(talosdoc.InstallImage)).SecureBoot
	if (r.booted != wanted || hadSecureImage) && !image.SecureBoot && p.bootsSecurely(ctx, r) {
		p.Warn("%s boots with Secure Boot, and its new installer is not a Secure Boot image; set secureBoot: true",
			r.Name)
	}
	if r.booted == wanted {
		return
	}

	if blocker, skips := driver.SkippedMinor("Talos", "talos.version", from, to); skips {
		blocker.Final = !version.TalosInstallerAccepts(from, to)
		p.addBlocker(r, blocker)
	} else if to.Compare(from) < 0 {
		p.Warn("Talos %s to %s is a downgrade", from, to)
	}
	if image.Version != "" && image.Version != p.cluster.Talos.Version {
		p.forbid(r, "install-image",
			fmt.Sprintf("installImage names %s, so it cannot install Talos %s", image.Version, to),
			"leave the tag out of installImage, and it follows talos.version")
	}
	p.warnOfLostExtensions(r, wanted)
}

func (p *planner) warnOfLostExtensions(r *reading, wanted release) {
	kept := extensionsOf(r.node)
	lost := slices.DeleteFunc(slices.Clone(r.extensions), func(name string) bool {
		return slices.ContainsFunc(kept, func(full string) bool { return strings.HasPrefix(path.Base(full), name) })
	})
	described := r.Schematic != nil && r.Schematic.ID == wanted.schematic && len(r.Schematic.YAML) > 0
	sameBuild := wanted.schematic == r.booted.schematic && wanted.schematic != ""
	switch {
	case len(lost) == 0 || sameBuild:
	case described || wanted.schematic == "":
		p.Warn("%s loses its extensions %s", r.Name, strings.Join(lost, ", "))
	default:
		p.Warn("%s keeps its extensions %s only if the new image has them", r.Name, strings.Join(lost, ", "))
	}
}

func (p *planner) bootsSecurely(ctx context.Context, r *reading) (secure bool) {
	if p.view.Offline {
		return r.assumed.secureBoot
	}
	_ = r.reread(ctx, func(ctx context.Context, c *client.Client) error {
		security, err := safe.StateGetByID[*runtime.SecurityState](ctx, c.COSI, runtime.SecurityStateID)
		secure = err == nil && security.TypedSpec().SecureBoot
		return failed("read the security state", err)
	})
	return secure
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
