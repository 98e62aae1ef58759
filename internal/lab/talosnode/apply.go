package talosnode

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

type applyMode = machine.ApplyConfigurationRequest_Mode

const (
	modeAuto     = machine.ApplyConfigurationRequest_AUTO
	modeNoReboot = machine.ApplyConfigurationRequest_NO_REBOOT
	modeReboot   = machine.ApplyConfigurationRequest_REBOOT
	modeStaged   = machine.ApplyConfigurationRequest_STAGED
	modeTry      = machine.ApplyConfigurationRequest_TRY
)

var outcomes = map[applyMode]string{
	modeNoReboot: "Applied configuration without a reboot",
	modeTry:      "Applied configuration without a reboot",
	modeReboot:   "Applied configuration with a reboot",
	modeStaged:   "Staged configuration to be applied after the next reboot",
}

func modeName(mode applyMode) string {
	return strings.ReplaceAll(strings.ToLower(mode.String()), "_", "-")
}

func (machineAPI) ApplyConfiguration(
	ctx context.Context, request *machine.ApplyConfigurationRequest,
) (*machine.ApplyConfigurationResponse, error) {
	return answer(ctx, func(n *Node) (*machine.ApplyConfigurationResponse, error) {
		apply := n.applyConfigured
		if n.boot.active == nil {
			apply = n.applyFirst
		}
		reply, err := apply(request)
		switch {
		case err != nil:
			n.record("refuse", modeName(request.Mode))
			return nil, err
		case request.DryRun:
			n.record("dry-run", modeName(request.Mode))
		}
		return &machine.ApplyConfigurationResponse{Messages: []*machine.ApplyConfiguration{reply}}, nil
	})
}

func (n *Node) applyConfigured(request *machine.ApplyConfigurationRequest) (*machine.ApplyConfiguration, error) {
	if n.image.minor >= 13 && n.leaving() {
		return nil, status.Error(codes.FailedPrecondition, "a reboot was already triggered")
	}
	// Even a dry run, or a config that does not parse, ends a trial's timer.
	if request.Mode != modeTry {
		n.boot.trial = 0
	}
	next, err := parseConfig(request.Data, n.image.minor)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if next.RawV1Alpha1() == nil {
		return nil, status.Error(codes.InvalidArgument,
			"the applied machine configuration doesn't contain v1alpha1 config, did you mean to patch the machine "+
				"config instead?")
	}
	warnings, err := next.validate(n.image.minor, n.boot.uninstalled)
	if err == nil {
		err = n.checkVolumes(next)
	}
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	mode, reason, err := n.resolveMode(request.Mode, next)
	if err != nil {
		return nil, err
	}
	if request.DryRun {
		changes := n.diff(next)
		if changes == "" {
			changes = "No changes."
		}
		details := fmt.Sprintf("Dry run summary:\n%s (skipped in dry-run).\nConfig diff:\n\n%s",
			outcomes[mode], changes)
		return &machine.ApplyConfiguration{Mode: mode, ModeDetails: details}, nil
	}

	n.record(sim.EventConfigure, modeName(request.Mode))
	reply := &machine.ApplyConfiguration{Mode: mode, ModeDetails: outcomes[mode] + reason, Warnings: warnings}
	switch mode {
	case modeTry:
		timeout := time.Minute
		if request.TryModeTimeout != nil {
			timeout = request.TryModeTimeout.AsDuration()
		}
		reply.ModeDetails += fmt.Sprintf(
			"\nThe config is applied in 'try' mode and will be automatically reverted back in %s", timeout)
		n.try(next, timeout)
	case modeNoReboot:
		n.store(next)
		n.activate(next)
	case modeStaged:
		n.store(next)
	default:
		n.store(next)
		n.reboot()
	}
	return reply, nil
}

// resolveMode returns the mode that takes effect. Its reason and its error hold an unredacted diff, as Talos's do.
func (n *Node) resolveMode(mode applyMode, next *machineConfig) (resolved applyMode, reason string, err error) {
	if mode == modeReboot && n.image.minor >= 14 {
		return 0, "", status.Error(codes.Unimplemented, "reboot mode is not supported")
	}
	if mode == modeReboot || mode == modeStaged {
		return mode, "", nil
	}
	if n.image.minor < 14 && needsReboot(n.boot.active, next) {
		refusal := "this config change can't be applied in immediate mode\ndiff:\n" + n.diff(next)
		if mode == modeAuto {
			return modeReboot, ": " + refusal, nil
		}
		return 0, "", status.Error(codes.InvalidArgument, refusal)
	}
	if mode == modeAuto {
		mode = modeNoReboot
	}
	return mode, "", nil
}

func (n *Node) diff(next *machineConfig) string {
	encode := func(c *machineConfig) []byte {
		text, err := c.written.Clone().EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
		if c.before14 != nil {
			text, err = c.Bytes()
		}
		must(err)
		return text
	}
	return strings.TrimPrefix(string(diff.Diff("a", encode(n.boot.active), "b", encode(next))), "diff a b\n")
}

func (n *Node) store(c *machineConfig) {
	n.stored = c
	n.put(config.NewMachineConfigWithID(c.Provider, config.PersistentID))
}

func (n *Node) activate(c *machineConfig) {
	b := n.boot
	b.active = c
	if name := c.nodename(n.machine); name != n.name {
		n.site.Cluster.StopKubelet(n.name)
		n.site.Cluster.SetAPIServer(n.name, "")
		n.name = name
	}
	n.put(config.NewMachineConfigWithID(c.Provider, config.ActiveID))
	n.publishIdentity(c)
	n.openVolumes(c)
	n.loadModules(c)
	n.configureRuntime(c)
	n.configureComponents(c)
	n.configureManifests(c)
	if b.uninstalled && c.newer.install != nil {
		n.after(n.site.moment(), func() { n.install(c) })
	}
	// The reply gets out before the network follows.
	n.after(n.site.moment()/2, func() { b.networked, b.tls = b.active, nil })
}

// try goes back to whatever is active now, even if that is an earlier trial.
func (n *Node) try(c *machineConfig, timeout time.Duration) {
	b, before := n.boot, n.boot.active
	b.trials++
	b.trial = b.trials
	trial := b.trial
	n.activate(c)
	n.after(timeout, func() {
		if b.trial == trial {
			b.trial = 0
			n.record(sim.EventRollback, "trial")
			n.activate(before)
		}
	})
}

// applyFirst is maintenance mode's: the machine installs Talos, and reboots.
func (n *Node) applyFirst(request *machine.ApplyConfigurationRequest) (*machine.ApplyConfiguration, error) {
	if n.leaving() {
		return nil, status.Error(codes.Unavailable, "the machine is installing")
	}
	if request.Mode == modeStaged || request.Mode == modeNoReboot && n.image.minor < 13 {
		return nil, status.Errorf(codes.Unimplemented,
			"apply configuration --mode='%s' is not supported in maintenance mode", modeName(request.Mode))
	}
	first, err := parseConfig(request.Data, n.image.minor)
	if err != nil {
		return nil, status.Error(codes.Unknown, "failed to parse config: "+err.Error())
	}
	if first.RawV1Alpha1() == nil {
		return &machine.ApplyConfiguration{}, nil
	}
	warnings, err := first.validate(n.image.minor, true)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, "configuration validation failed: "+err.Error())
	}
	if request.DryRun {
		return &machine.ApplyConfiguration{
			Warnings:    warnings,
			ModeDetails: "Dry run summary:\nNode is running in maintenance mode and does not have a config yet.",
		}, nil
	}
	n.name = first.nodename(n.machine)
	n.record(sim.EventConfigure, modeName(request.Mode))
	n.boot.stage = runtime.MachineStageInstalling
	n.publishStage(nil)
	n.after(n.site.moment(), func() { n.install(first) })
	return &machine.ApplyConfiguration{Warnings: warnings}, nil
}
