package talos

import (
	"context"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"go.yaml.in/yaml/v4"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// startup is how a machine has booted, beyond its version and its schematic's ID.
type startup struct {
	// unread says why the rest may be missing.
	unread error
	// platform is empty where nothing tells.
	platform   string
	secureBoot bool
	// factory is the host of the one that says it has built the image, or "".
	factory string
	// grub is true when the machine says that it has booted no unified kernel image.
	grub    bool
	cmdline []string
	built   schematic
}

// schematic is what matters of a schematic's content to a boot.
type schematic struct {
	overlay    string
	kernelArgs []string
	extensions []string
}

// parseSchematic takes a text that it cannot read for an empty schematic.
func parseSchematic(text []byte) (s schematic) {
	var root *yaml.Node
	if documents, err := yamlnode.Read(text); err == nil && len(documents) > 0 {
		root = documents[0]
	}
	s.overlay = yamlnode.Text(root, "overlay", "name")
	for _, arg := range yamlnode.Items(root, "customization", "extraKernelArgs") {
		s.kernelArgs = append(s.kernelArgs, strings.Fields(arg.Value)...)
	}
	for _, name := range yamlnode.Items(root, "customization", "systemExtensions", "officialExtensions") {
		s.extensions = append(s.extensions, name.Value)
	}
	return s
}

func (n *node) readStartup(ctx context.Context) (s startup) {
	s.unread = n.reread(ctx, func(ctx context.Context, c *client.Client) (err error) {
		s.platform, err = readPlatform(ctx, c)
		if err == nil {
			err = s.readSecurity(ctx, c)
		}
		if err == nil {
			err = s.readSchematic(ctx, c)
		}
		return err
	})
	return s
}

func readPlatform(ctx context.Context, c *client.Client) (string, error) {
	reply, err := c.Version(ctx)
	if messages := reply.GetMessages(); len(messages) > 0 {
		return messages[0].GetPlatform().GetName(), nil
	}
	if err = failed("read the platform", err); !hasCode(err, codes.Unimplemented) {
		return "", err
	}
	// That is maintenance mode before Talos 1.13. The resource comes only once the platform has given its metadata.
	found, err := safe.StateGetByID[*runtime.PlatformMetadata](ctx, c.COSI, runtime.PlatformMetadataID)
	if state.IsNotFoundError(err) {
		return "", nil
	}
	if err != nil {
		return "", failed("read the platform", err)
	}
	return found.TypedSpec().Platform, nil
}

func (s *startup) readSecurity(ctx context.Context, c *client.Client) error {
	security, err := safe.StateGetByID[*runtime.SecurityState](ctx, c.COSI, runtime.SecurityStateID)
	if err == nil {
		s.secureBoot, s.grub = security.TypedSpec().SecureBoot, !security.TypedSpec().BootedWithUKI
	}
	return failed("read the security state", err)
}

func (s *startup) readSchematic(ctx context.Context, c *client.Client) error {
	extensions, err := safe.StateListAll[*runtime.ExtensionStatus](ctx, c.COSI)
	if err != nil {
		return failed("list the extensions", err)
	}
	for extension := range extensions.All() {
		if about := extension.TypedSpec().Metadata; about.Name == schematicExtension {
			s.built = parseSchematic([]byte(about.ExtraInfo))
			// The author reads "Image Factory (https://factory.talos.dev/)".
			_, address, _ := strings.Cut(about.Author, "://")
			s.factory = strings.TrimRight(address, "/)")
		}
	}
	if !s.grub {
		return nil
	}
	cmdline, err := safe.StateGetByID[*runtime.KernelCmdline](ctx, c.COSI, runtime.KernelCmdlineID)
	if state.IsNotFoundError(err) {
		// A container has none.
		return nil
	}
	if err == nil {
		s.cmdline = strings.Fields(cmdline.TypedSpec().Cmdline)
	}
	return failed("read the kernel command line", err)
}

// wantedSchematic returns the content of the one that the node's installer is built from, if anything tells.
func (r *reading) wantedSchematic() (_ schematic, known bool) {
	switch image := installer.Parse(r.installer()); {
	case image.Bare():
		return schematic{}, true
	case r.describesInstaller():
		return parseSchematic(r.Schematic.YAML), true
	case image.Schematic != "" && image.Schematic == r.booted.schematic:
		return r.startup.built, true
	}
	return schematic{}, false
}
