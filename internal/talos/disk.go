package talos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/cel"
	"github.com/siderolabs/talos/pkg/machinery/cel/celenv"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config/types/block/blockhelpers"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/resources/block"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// installation is what its first config does to a blank machine's disks.
type installation struct {
	// keepsTalos is true when the machine goes on with the Talos that it has booted: a disk holds that already, or the
	// config asks for no reboot after the install.
	keepsTalos bool
	// disk describes the one that Talos is installed on, if that is known.
	disk   string
	onUSB  bool
	losses []plan.Loss
}

func (n *node) foreseeInstallation(ctx context.Context) (foreseen installation) {
	lose := func(disk, why string) {
		foreseen.losses = []plan.Loss{{Kind: plan.LostData, Target: disk + " of " + n.Name, Why: why}}
	}
	err := n.inMaintenance(ctx, func(ctx context.Context, c *client.Client) error {
		installed, err := isInstalled(ctx, c)
		foreseen.keepsTalos = installed || n.rendered.text(talosdoc.InstallKind+".reboot") == "false"
		if installed || err != nil {
			return err
		}
		matched, err := n.installDisks(ctx, c)
		if err != nil || len(matched) == 0 {
			return err
		}
		disk := matched[0].TypedSpec()
		held, err := contentOf(ctx, c, disk.DevPath)
		if err != nil {
			return err
		}
		content := "empty"
		if len(held) > 0 {
			content = "holds " + strings.Join(held, " and ")
			lose(disk.DevPath, "Talos is installed over what it holds: "+strings.Join(held, ", "))
		}
		foreseen.disk, foreseen.onUSB = describeDisk(disk, content), disk.Transport == "usb"
		if len(matched) > 1 {
			foreseen.disk += fmt.Sprintf(", the first of %d that the selector matches", len(matched))
		}
		return nil
	})
	if err != nil {
		lose("the install disk", fmt.Sprintf("Talos is installed over it, and what it holds is unknown (%v)", err))
	}
	return foreseen
}

func isInstalled(ctx context.Context, c *client.Client) (bool, error) {
	_, err := safe.StateGetByID[*block.SystemDisk](ctx, c.COSI, block.SystemDiskID)
	if state.IsNotFoundError(err) {
		return false, nil
	}
	return err == nil, failed("look for an installed Talos", err)
}

// describe adds the installation to a node's enrollment.
func (i installation) describe(task *driver.Task, redactor *redact.Redactor) {
	if task.Losses = i.losses; i.keepsTalos {
		// What the node will run is not known, so the engine looks at it afterwards.
		task.Baseline = driver.NoBaseline
	}
	if i.disk != "" {
		shown := plan.Change{Op: plan.Added, Path: "installDisk", After: redactor.Text(i.disk)}
		task.Changes = append(task.Changes, shown)
	}
	if i.onUSB {
		task.NeedsPerson = "the install disk of " + task.Node + " is on USB, and may be the stick that it booted from"
	}
}

func describeDisk(disk *block.DiskSpec, more ...string) string {
	facts := append([]string{disk.Model, disk.PrettySize, disk.Transport}, more...)
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	return fmt.Sprintf("%s (%s)", disk.DevPath, strings.Join(facts, ", "))
}

var errNewerSelector = errors.New("its selector asks for something that only a newer Talos tells of a disk")

// installDisks returns the disks that the config's name or selector fits. Talos takes the first.
func (n *node) installDisks(ctx context.Context, c *client.Client) ([]*block.Disk, error) {
	if match := n.rendered.text(talosdoc.InstallDiskSelector); match != "" {
		selector, err := cel.ParseBooleanExpression(match, celenv.DiskLocator())
		if err != nil {
			return nil, errNewerSelector
		}
		matched, err := blockhelpers.MatchDisks(ctx, c.COSI, &selector)
		return matched, failed("list the disks", err)
	}
	var install v1alpha1.InstallConfig
	if settings := n.rendered.get("machine.install"); settings == nil || settings.Decode(&install) != nil {
		return nil, nil
	}
	selector, err := install.DiskMatchExpression()
	if err != nil {
		return nil, err
	}
	if selector != nil {
		matched, err := blockhelpers.MatchDisks(ctx, c.COSI, selector)
		return matched, failed("list the disks", err)
	}
	disks, err := writableDisks(ctx, c)
	return slices.DeleteFunc(disks, func(disk *block.Disk) bool { return !goesBy(disk, install.InstallDisk) }), err
}

func writableDisks(ctx context.Context, c *client.Client) ([]*block.Disk, error) {
	disks, err := safe.StateListAll[*block.Disk](ctx, c.COSI)
	if err != nil {
		return nil, failed("list the disks", err)
	}
	return slices.DeleteFunc(slices.Collect(disks.All()), isReadOnly), nil
}

func isReadOnly(disk *block.Disk) bool { return disk.TypedSpec().Readonly || disk.TypedSpec().CDROM }

// diskProblem says why the node would not be installed, or is "". From Talos 1.14 it would take its config all the
// same, and then wait for ever.
func (n *node) diskProblem(ctx context.Context, c *client.Client) (string, error) {
	matched, err := n.installDisks(ctx, c)
	named := n.rendered.text("machine.install.disk")
	switch {
	case errors.Is(err, errNewerSelector):
		// The enrollment counts the unknown disk as lost.
		return "", nil
	case err != nil:
		return "", err
	case len(matched) > 0 && isReadOnly(matched[0]):
		return "would be installed on " + matched[0].TypedSpec().DevPath + ", which cannot be written", nil
	case len(matched) > 0 || !n.rendered.namesDisk():
		return "", nil
	case named == "" || n.rendered.get("machine.install.diskSelector") != nil:
		return "has no disk that its diskSelector matches", nil
	}
	return "has no disk " + named, nil
}

func (n *node) missingDisk(ctx context.Context, c *client.Client) (*plan.Blocker, error) {
	problem, err := n.diskProblem(ctx, c)
	if problem == "" {
		return nil, err
	}
	disks, err := writableDisks(ctx, c)
	var found []string
	for _, disk := range disks {
		found = append(found, describeDisk(disk.TypedSpec()))
	}
	return &plan.Blocker{
		Name: "install-disk", Message: n.Name + " " + problem,
		Hint: "choose one that it has: " + strings.Join(found, ", "),
	}, err
}

func goesBy(disk *block.Disk, name string) bool {
	return disk.TypedSpec().DevPath == name || slices.Contains(disk.TypedSpec().Symlinks, name)
}

// contentOf names the filesystems on a disk, and the partitions that have none that Talos knows.
func contentOf(ctx context.Context, c *client.Client, disk string) (held []string, _ error) {
	volumes, err := safe.StateListAll[*block.DiscoveredVolume](ctx, c.COSI)
	if err != nil {
		return nil, failed("list what the disks hold", err)
	}
	for volume := range volumes.All() {
		switch spec := volume.TypedSpec(); {
		case spec.ParentDevPath == disk:
			held = append(held, cmp.Or(spec.Name, "a partition"))
		case spec.DevPath == disk && spec.Name != "" && spec.Name != "gpt":
			held = append(held, spec.Name)
		}
	}
	slices.Sort(held)
	return slices.Compact(held), nil
}
