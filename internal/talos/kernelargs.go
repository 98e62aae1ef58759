package talos

import (
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// A schematic's kernel arguments are in its image's own command line. GRUB uses that only if the config says so.

const useImagesCmdline = "set machine.install.grubUseUKICmdline to true in a patch, which takes Talos 1.12, " +
	"or under contract v1.14 set installDisk; and move any machine.install.extraKernelArgs to the schematic"

// keptArgs are those that an installer copies from the running kernel.
var keptArgs = []string{
	"console=ttyS0", constants.KernelParamPlatform, constants.KernelParamConfig, constants.KernelParamSideroLink,
	constants.KernelParamEventsSink, constants.KernelParamLoggingKernel, constants.KernelParamEquinixMetalEvents,
	constants.KernelParamAuditdDisabled, constants.KernelParamDashboardDisabled, constants.KernelParamNetIfnames,
	constants.KernelParamEnforceModuleSigVerify,
}

// makesOwnCmdline reports whether an installer that runs under this config ignores its image's command line.
func (r *reading) makesOwnCmdline(active *config) bool {
	return r.startup.grub && active.text(talosdoc.UseImagesCmdline) != "true"
}

func argName(arg string) string {
	name, _, _ := strings.Cut(arg, "=")
	return name
}

// argNames leaves out the values, which may hold a token.
func argNames(args []string) string {
	var names []string
	for _, arg := range args {
		names = append(names, argName(arg))
	}
	return strings.Join(slices.Compact(names), ", ")
}

// added leaves out each argument that takes another away, as -console does, and the one that it takes away.
func (s schematic) added() []string {
	return slices.DeleteFunc(slices.Clone(s.kernelArgs), func(arg string) bool {
		return strings.HasPrefix(arg, "-") || slices.Contains(s.kernelArgs, "-"+argName(arg))
	})
}

// missingArgs returns those of the booted schematic that the kernel has not got.
func (s startup) missingArgs() []string {
	if len(s.cmdline) == 0 {
		return nil
	}
	return slices.DeleteFunc(s.built.added(), func(arg string) bool { return slices.Contains(s.cmdline, arg) })
}

// getsMissingArgs reports whether the spec turns on the switch that an installer needs to bring them.
func (r *reading) getsMissingArgs() bool {
	return len(r.startup.missingArgs()) > 0 && r.makesOwnCmdline(r.stored.active) && !r.makesOwnCmdline(r.wanted)
}

// checkKernelArgs blocks an upgrade that would not bring an argument which it adds, or would drop one that works.
func (r *route) checkKernelArgs() {
	n := r.reading
	wanted, _ := n.wantedSchematic()
	inConfig := yamlnode.Texts(r.at.config.get(talosdoc.ExtraKernelArgs))
	lost := slices.DeleteFunc(wanted.added(), func(arg string) bool {
		works := slices.Contains(n.startup.cmdline, arg)
		kept := works && (slices.Contains(keptArgs, arg) || slices.Contains(keptArgs, argName(arg)))
		neverCame := !works && slices.Contains(n.startup.built.kernelArgs, arg)
		return slices.Contains(inConfig, arg) || kept || neverCame
	})
	switch {
	case len(lost) == 0:
	case n.makesOwnCmdline(r.at.config):
		r.block(n, "kernel-args", n.Name+" boots with GRUB, which would not get these kernel arguments of its "+
			"schematic: "+argNames(lost), useImagesCmdline)
	case r.view.Offline && !n.startup.secureBoot && r.at.config.text(talosdoc.UseImagesCmdline) != "true":
		r.Warn("a node that boots with GRUB would not get these kernel arguments of its schematic: %s; %s",
			argNames(lost), useImagesCmdline)
	}
}

func (p *planner) warnOfMissingArgs(r *reading, upgrades bool) {
	missing := r.startup.missingArgs()
	switch {
	case len(missing) == 0:
	case r.makesOwnCmdline(r.wanted):
		p.Warn("%s runs without these kernel arguments of its schematic: %s; %s",
			r.Name, argNames(missing), useImagesCmdline)
	case !upgrades:
		p.Warn("%s runs without these kernel arguments of its schematic, until its next upgrade: %s",
			r.Name, argNames(missing))
	}
}
