package talosnode

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// EventInstall records that an installer has written a Talos to the disk of a machine that goes on running.
const EventInstall = "install"

// The stores of images. The installer of MachineService.Upgrade runs in the one in memory.
const (
	storeInMemory = "memory"
	storeOnDisk   = "disk"
)

type imageAPI struct {
	machine.UnimplementedImageServiceServer
}

type lifecycleAPI struct {
	machine.UnimplementedLifecycleServiceServer
}

// storeOf also refuses the calls on a Talos that came before them.
func (n *Node) storeOf(instance *common.ContainerdInstance) (string, error) {
	switch {
	case n.image.minor < 13:
		return "", status.Error(codes.Unimplemented, "unknown service")
	case instance.GetNamespace() == common.ContainerdNamespace_NS_UNKNOWN:
		return "", status.Error(codes.InvalidArgument, "invalid containerd namespace")
	case instance.GetDriver() == common.ContainerDriver_CRI:
		return storeOnDisk, nil
	}
	return storeInMemory, nil
}

// pull fetches an image, unless the store has it. It returns the image's name by its digest.
func (n *Node) pull(store, reference string) (string, error) {
	repository, _, _ := strings.Cut(reference, "@")
	repository = strings.TrimSuffix(repository, ":"+tagOf(reference))
	pinned := fmt.Sprintf("%s@sha256:%x", repository, sha256.Sum256([]byte(reference)))
	if n.boot.images[store+" "+reference] != "" {
		return pinned, nil
	}
	ownRoots := n.boot.active.TrustedRoots().ExtraTrustedRootCertificates()
	if strings.HasPrefix(reference, "private.") && len(ownRoots) == 0 {
		return "", errors.New("tls: failed to verify certificate: x509: certificate signed by unknown authority")
	}
	if err := n.site.pull(reference); err != nil {
		return "", err
	}
	n.record("pull", reference)
	n.boot.images[store+" "+reference], n.boot.images[store+" "+pinned] = reference, reference
	return pinned, nil
}

func (imageAPI) Pull(
	request *machine.ImageServicePullRequest, stream grpc.ServerStreamingServer[machine.ImageServicePullResponse],
) error {
	name, err := answer(stream.Context(), func(n *Node) (string, error) {
		store, err := n.storeOf(request.Containerd)
		if err != nil {
			return "", err
		}
		return n.pull(store, request.ImageRef)
	})
	if err != nil {
		return err
	}
	progress := &machine.ImageServicePullResponse_PullProgress{PullProgress: &machine.ImageServicePullProgress{}}
	return errors.Join(stream.Send(&machine.ImageServicePullResponse{Response: progress}),
		stream.Send(&machine.ImageServicePullResponse{Response: &machine.ImageServicePullResponse_Name{Name: name}}))
}

// Upgrade installs while the machine serves. It looks at no etcd and reboots nothing. The installer runs to its
// end even if the client goes away, and its failure is an exit code.
func (lifecycleAPI) Upgrade(
	request *machine.LifecycleServiceUpgradeRequest,
	stream grpc.ServerStreamingServer[machine.LifecycleServiceUpgradeResponse],
) error {
	ctx, ended := stream.Context(), make(chan error, 1)
	_, err := answer(ctx, func(n *Node) (any, error) { return nil, n.startInstaller(request, ended) })
	if err != nil {
		return err
	}
	words, code := "installation complete\n", int32(0)
	select {
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	case <-callOf(ctx).boot.ctx.Done():
		return errUnreachable
	case failure := <-ended:
		if failure != nil {
			words, code = "Error: "+failure.Error()+"\n", 1
		}
	}
	for _, progress := range []*machine.LifecycleServiceInstallProgress{
		{Response: &machine.LifecycleServiceInstallProgress_Message{Message: words}},
		{Response: &machine.LifecycleServiceInstallProgress_ExitCode{ExitCode: code}},
	} {
		if err := stream.Send(&machine.LifecycleServiceUpgradeResponse{Progress: progress}); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) startInstaller(request *machine.LifecycleServiceUpgradeRequest, ended chan<- error) error {
	store, err := n.storeOf(request.Containerd)
	if err != nil {
		return err
	}
	b, name := n.boot, request.GetSource().GetImageName()
	if b.installing {
		return status.Error(codes.FailedPrecondition, "another installation/upgrade is already in progress")
	}
	target, err := parseImage(b.images[store+" "+name])
	if err != nil {
		return status.Errorf(codes.Internal, "upgrade failed: installer image %q not found in containerd store", name)
	}
	b.installing = true
	n.after(2*n.site.moment(), func() {
		b.installing = false
		// This way passes on no machine.install.extraKernelArgs.
		err := n.runInstaller(target, nil)
		if err == nil {
			n.record(EventInstall, target.version)
		}
		ended <- err
	})
	return nil
}

// runInstaller holds the active config to the rules of a first install, and then overwrites whichever of the two
// slots would not boot next. After an earlier install in this boot, that is the one of the running Talos.
func (n *Node) runInstaller(target image, extraKernelArgs []string) error {
	if step := target.minor - n.image.minor; step > 2 || step < -1 {
		return fmt.Errorf("pre-flight checks failed: host version %s cannot be upgraded to %s",
			n.image.version, target.version)
	}
	config, err := n.boot.active.readAs(target.minor)
	if err != nil {
		return fmt.Errorf("error loading machine configuration: %w", err)
	}
	if needsDisk := n.image.platform == "metal"; target.minor >= 14 {
		_, err = config.validate(target.minor, needsDisk)
	} else {
		_, err = config.written.Validate(metal{needsDisk})
	}
	if err != nil {
		return fmt.Errorf("machine configuration is invalid: %w", err)
	}
	if strings.Contains(target.repository, "oversized") {
		return errors.New("failed to install bootloader: write /boot/B/initramfs.xz: no space left on device")
	}
	n.fallback, n.installed = n.installed, n.withCmdline(target, config, extraKernelArgs)
	if n.hardware.FullNVRAM {
		// The new Talos is the default by now.
		return errors.New("updating EFI variables\nfailed to create boot entry: no space left on device")
	}
	return nil
}

// withCmdline gives a build the kernel command line that it will boot with. That is the one in the image, unless
// GRUB is told to make its own, which keeps the running platform.
func (n *Node) withCmdline(build image, config *machineConfig, extraKernelArgs []string) image {
	args := n.site.schematic(build).Customization.ExtraKernelArgs
	if n.hardware.GRUB && !config.Machine().Install().GrubUseUKICmdline() {
		args, build.platform = extraKernelArgs, ""
	}
	build.platform = cmp.Or(build.platform, n.image.platform, "metal")
	build.cmdline = strings.Join(slices.Concat([]string{"talos.platform=" + build.platform}, args), " ")
	return build
}

// Fallback returns the version in the machine's other slot, which a failed boot goes back to.
func (n *Node) Fallback() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.fallback.version
}

// load picks the build that boots. It reports false if the firmware refuses the boot loader, or Talos its config.
func (n *Node) load() bool {
	if n.trustedSigner != "" && n.installed.signer != n.trustedSigner {
		n.record("no-boot", "the firmware refuses the boot loader")
		return false
	}
	// A first install leaves the other slot empty.
	if n.installed != n.image && n.fallback != (image{}) && n.strikes(sim.RollBack) {
		n.record(sim.EventRollback, "the new version did not boot")
		n.installed, n.fallback = n.fallback, n.installed
	}
	n.image = n.installed
	if n.stored != nil {
		if _, err := n.stored.readAs(n.image.minor); err != nil {
			n.record("no-boot", "Talos "+n.image.version+" cannot load the config")
			return false
		}
	}
	return true
}

// Cmdline returns the kernel command line of the machine's last boot.
func (n *Node) Cmdline() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.image.cmdline
}
