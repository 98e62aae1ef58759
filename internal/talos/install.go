package talos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// From Talos 1.13 the installer runs while the node serves, and any later reboot starts what it wrote. A node does
// not tell that it has been run, so the record does. That matters twice: a commit may be reverted before the reboot,
// and a second run overwrites the running Talos, which is the one that a failed boot falls back to.

const firstWithLifecycle = 13

// inMemory is the containerd in which MachineService.Upgrade runs an installer too. It works while the one for pods
// does not, and forgets its images at the reboot.
var inMemory = &common.ContainerdInstance{
	Driver: common.ContainerDriver_CONTAINERD, Namespace: common.ContainerdNamespace_NS_SYSTEM,
}

// upgradesInOneCall reports whether a node needs MachineService.Upgrade, which drains, installs and reboots. Only
// that call passes on the config's own kernel arguments.
func (c condition) upgradesInOneCall() bool {
	return c.version.Minor < firstWithLifecycle || len(yamlnode.Items(c.config.get(talosdoc.ExtraKernelArgs))) > 0
}

// waitingOn returns what an installer may have written in the node's present boot, or nil.
func (p *planner) waitingOn(r *reading) *kube.Installed {
	// A boot that could not be read may be that one.
	if entry, found := p.view.Record.Installed[r.Name]; found && cmp.Or(r.state.Health.Boot, entry.Boot) == entry.Boot {
		return &entry
	}
	return nil
}

// formerInstaller names the installer of the booted Talos, or is "". It is made from the wanted one's name, since that
// has been checked against the machine, and the config's own may be stale.
func (n *node) formerInstaller(booted, wanted release) string {
	image := installer.Parse(n.installer())
	switch {
	case booted == wanted:
		return n.installer()
	case booted.origin != wanted.origin:
		return ""
	case image.Repository == installer.Stock:
		// The booted Talos may have a schematic, or be of a version that only the factory has.
		talos, node := *n.driver.cluster.Talos, clusters.Node{}
		if talos.Version = booted.version.String(); booted.schematic != "" {
			node.Schematic = &clusters.Schematic{ID: booted.schematic}
		}
		return installer.Image(&talos, node)
	case image.Schematic != "":
		image.Repository = strings.TrimSuffix(image.Repository, image.Schematic) +
			cmp.Or(booted.schematic, installer.EmptySchematic)
	case booted.schematic != wanted.schematic:
		return ""
	}
	return image.Repository + ":" + booted.version.String()
}

// install makes the wanted Talos the one that the node boots next.
func (c *change) install(ctx context.Context, run driver.Run) error {
	var boot string
	err := c.reread(ctx, func(ctx context.Context, talos *client.Client) (err error) {
		boot, err = readBoot(ctx, talos)
		return err
	})
	if err != nil {
		return err
	}
	// Should the node reboot now, it has the new Talos and this config, and that is no hand edit.
	active := c.key(cmp.Or(c.trial, c.from.config).digest)
	if err := run.Mark(ctx, func(mark *kube.Mark) { mark.Staged = append(mark.Staged, active) }); err != nil {
		return err
	}
	entry := kube.Installed{Boot: boot, Release: c.to.entry(), Image: c.key(c.installer()), Done: true}
	if c.waiting != nil && c.waiting.Boot != boot {
		c.waiting = nil
	}
	if c.waiting != nil && *c.waiting == entry {
		return nil
	}
	for tries := 1; ; tries++ {
		if err = c.installOnce(ctx, run, entry); !unanswered(err) || tries == 3 || ctx.Err() != nil {
			return err
		}
	}
}

func (c *change) installOnce(ctx context.Context, run driver.Run, entry kube.Installed) error {
	if c.waiting != nil {
		// Whatever the two slots hold now, the former Talos and then the new one leaves one of each.
		if err := c.takeBack(ctx, run); unanswered(err) || ctx.Err() != nil {
			return err
		} else if err != nil {
			run.Say(fmt.Sprintf("the node may have no former Talos to fall back to: %v", err))
		}
	}
	before, begun := c.waiting, entry
	begun.Done = false
	if err := c.noteWaiting(ctx, run, &begun); err != nil {
		return err
	}
	run.Say("installing " + c.to.String())
	switch err := c.runInstaller(ctx, run, c.installer(), before != nil); {
	case err == nil:
		return c.noteWaiting(ctx, run, &entry)
	case unanswered(err) || ctx.Err() != nil || errors.Is(err, errMayHaveSwitched):
		return err
	default:
		return errors.Join(err, c.noteWaiting(ctx, run, before))
	}
}

// takeBack makes the running Talos the one that the node boots next again.
func (c *change) takeBack(ctx context.Context, run driver.Run) (err error) {
	if c.former == "" {
		return errors.New("the installer of the running Talos is not known")
	}
	unsure := *c.waiting
	unsure.Done = false
	if err := c.noteWaiting(ctx, run, &unsure); err != nil {
		return err
	}
	run.Say("installing " + c.from.String() + " again")
	for range 3 {
		if err = c.runInstaller(ctx, run, c.former, true); !unanswered(err) {
			break
		}
	}
	if err != nil {
		return err
	}
	return c.noteWaiting(ctx, run, nil)
}

func (c *change) noteWaiting(ctx context.Context, run driver.Run, entry *kube.Installed) error {
	c.waiting = entry
	return run.Record(ctx, func(record *kube.Record) {
		if delete(record.Installed, c.Name); entry != nil {
			record.Installed[c.Name] = *entry
		}
	})
}

// runInstaller pulls an image, unless the node has it, and runs it. mayBeBusy waits for an installer whose client
// has gone, since that one runs to its end.
func (n *node) runInstaller(ctx context.Context, run driver.Run, image string, mayBeBusy bool) error {
	name, err := n.pullInstaller(ctx, run, image)
	if err != nil {
		return err
	}
	request := &machineapi.LifecycleServiceUpgradeRequest{
		Containerd: inMemory, Source: &machineapi.InstallArtifactsSource{ImageName: name},
	}
	// The installer may take longer than one attempt is given, so it keeps the step's own context.
	return run.Repeat(ctx, func(context.Context) (string, error) {
		err := n.write(ctx, run, upgradeTimeout, func(ctx context.Context, c *client.Client) error {
			return streamInstaller(ctx, c, request)
		})
		if mayBeBusy && hasCode(err, codes.FailedPrecondition) {
			return "an earlier installer on " + n.Name + " to end", nil
		}
		return "", err
	})
}

// pullInstaller returns the name by which the node knows the image.
func (n *node) pullInstaller(ctx context.Context, run driver.Run, image string) (name string, err error) {
	err = n.writeSurely(ctx, run, upgradeTimeout, func(ctx context.Context, c *client.Client) error {
		request := &machineapi.ImageServicePullRequest{Containerd: inMemory, ImageRef: image}
		stream, err := c.ImageClient.Pull(ctx, request)
		for err == nil {
			var reply *machineapi.ImageServicePullResponse
			reply, err = stream.Recv()
			name = cmp.Or(reply.GetName(), name)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return failed("pull "+image, err)
	})
	return cmp.Or(name, image), err
}

// installerFailures are the parts of an installer's output that we recognise, and our words for them.
var installerFailures = []recognised{
	{"no space left on device", "the node's boot partition is full"},
	{"install disk or diskSelector", "the active config names no install disk"},
	{"install instructions are required", "the active config names no install disk"},
	{"can't be used together", "the active config has both extraKernelArgs and grubUseUKICmdline"},
	{"to be used with Talos", "the new Talos does not run the node's version of Kubernetes"},
	{"error loading machine configuration", "the new Talos does not know a kind or a key of the active config"},
	{"machine configuration is invalid", "the new Talos takes the active config for invalid"},
	{"pre-flight checks failed", "the new Talos does not replace the running one"},
}

// switchingBoot are the parts of an installer's output from which on the node boots what it has written.
var switchingBoot = []recognised{
	{"updating EFI variables", "it could not finish with the firmware's boot entries"},
	{"grub-install", "it could not finish with GRUB"},
}

// errMayHaveSwitched marks each failure of an installer that is not known to leave the next boot as it was.
var errMayHaveSwitched = errors.New("it may have changed what the node boots next")

// streamInstaller keeps the installer's own words, which may quote the config, out of its error's text.
func streamInstaller(ctx context.Context, c *client.Client, request *machineapi.LifecycleServiceUpgradeRequest) error {
	const keptOutput = 64 << 10
	var output string
	stream, err := c.LifecycleClient.Upgrade(ctx, request)
	for err == nil {
		var reply *machineapi.LifecycleServiceUpgradeResponse
		reply, err = stream.Recv()
		output += reply.GetProgress().GetMessage()
		output = output[max(0, len(output)-keptOutput):]
		exit, ended := reply.GetProgress().GetResponse().(*machineapi.LifecycleServiceInstallProgress_ExitCode)
		if ended {
			// The node takes no other installer until this call has ended.
			_, _ = stream.Recv()
			if err := installerFailure(exit.ExitCode, output); err != nil {
				return &driver.ExplainedError{Err: err, By: plan.Component{
					Name: "installer", State: fmt.Sprint("exited with code ", exit.ExitCode),
					Log: driver.LinesOf(output, len(output) == keptOutput),
				}}
			}
			return nil
		}
	}
	if errors.Is(err, io.EOF) {
		// Without an exit code, the outcome is as unknown as after a timeout.
		err = context.DeadlineExceeded
	}
	return failed("run the installer", err)
}

func installerFailure(code int32, output string) error {
	if code == 0 {
		return nil
	}
	failure := fmt.Sprintf("the installer failed with exit code %d", code)
	if reason, late := recognise(output, switchingBoot); late {
		return fmt.Errorf("%s: %s, and %w", failure, reason, errMayHaveSwitched)
	}
	if reason, early := recognise(output, installerFailures); early {
		return fmt.Errorf("%s: %s", failure, reason)
	}
	return fmt.Errorf("%s, and %w", failure, errMayHaveSwitched)
}
