package talos

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	configapi "github.com/siderolabs/talos/pkg/machinery/api/resource/config"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/proto"
	configres "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// ReadConfig returns a node's active config as it was applied, whatever kinds it holds.
func ReadConfig(ctx context.Context, c *client.Client) ([]byte, error) {
	raw, _, err := readRawConfig(ctx, c, configres.ActiveID)
	if err == nil && raw == nil {
		return nil, errors.New("the node has no config")
	}
	return raw, err
}

// readUndecoded returns nil for a resource that does not exist. Leaving the spec undecoded
// keeps a newer Talos readable.
func readUndecoded(ctx context.Context, c *client.Client, namespace, kind, id string) (resource.Resource, error) {
	found, err := c.COSI.Get(ctx, resource.NewMetadata(namespace, kind, id, resource.VersionUndefined),
		state.WithGetUnmarshalOptions(state.WithSkipProtobufUnmarshal()))
	if state.IsNotFoundError(err) {
		return nil, nil
	}
	return found, failed("read "+kind, err)
}

// readRawConfig returns no bytes for a config that does not exist.
func readRawConfig(ctx context.Context, c *client.Client, id string) ([]byte, *resource.Metadata, error) {
	found, err := readUndecoded(ctx, c, configres.NamespaceName, configres.MachineConfigType, id)
	if err != nil || found == nil {
		return nil, nil, err
	}
	undecoded, ok := found.(*protobuf.Resource)
	if !ok {
		return nil, nil, errors.New("read the config: the reply is not a raw resource")
	}
	wire, err := undecoded.Marshal()
	if err != nil {
		return nil, nil, failed("read the config", err)
	}
	var spec configapi.MachineConfigSpec
	if err := proto.Unmarshal(wire.GetSpec().GetProtoSpec(), &spec); err != nil {
		return nil, nil, failed("read the config", err)
	}
	return spec.GetYamlMarshalled(), found.Metadata(), nil
}

// stored is the configs that a node holds.
type stored struct {
	active *config
	// next is the config of the next boot. It is nil after a boot, until an apply other than a trial.
	next *config
	// writes counts the active configs since the boot, from one.
	writes uint64
}

// unsaved reports whether a reboot would change the config: one is staged, or one is on trial.
// Without next, only the count tells: a trial makes it even, and its rollback odd again.
func (s stored) unsaved() bool {
	if s.next == nil {
		return s.writes%2 == 0
	}
	return s.next.digest != s.active.digest
}

// parse remembers the node's configs, since a rollout reads the same few at every poll.
func (n *node) parse(raw []byte) (*config, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.IndexFunc(n.known, func(c *config) bool { return c.wasReadFrom(raw) }); i >= 0 {
		return n.known[i], nil
	}
	c, err := parseConfig(raw)
	if err == nil {
		n.known = append(n.known, c)
	}
	return c, err
}

func (n *node) readStored(ctx context.Context, c *client.Client) (s stored, err error) {
	active, metadata, err := readRawConfig(ctx, c, configres.ActiveID)
	if err != nil {
		return s, err
	}
	if active == nil {
		return s, errors.New("it has not loaded its config yet")
	}
	if s.active, err = n.parse(active); err != nil {
		return s, err
	}
	n.runs(s.active)
	s.writes = metadata.Version().Value()
	next, _, err := readRawConfig(ctx, c, configres.PersistentID)
	if err == nil && next != nil {
		s.next, err = n.parse(next)
	}
	return s, err
}

// release is a build of Talos.
type release struct {
	version version.Version
	// schematic is empty for a build with no customization.
	schematic string
	// origin is set by a plan, since the node cannot tell it. It is no part of a digest.
	origin string
}

// schematicExtension is the one by which a factory tells what it has built.
const schematicExtension = "schematic"

func schematicOf(id string) string {
	if id == installer.EmptySchematic {
		return ""
	}
	return id
}

func readVersion(ctx context.Context, c *client.Client) (booted version.Version, _ error) {
	reply, err := c.Version(ctx)
	if err != nil {
		return booted, failed("read the version", err)
	}
	if len(reply.GetMessages()) == 0 {
		return booted, errors.New("read the version: the reply is empty")
	}
	if booted, err = version.Parse(reply.GetMessages()[0].GetVersion().GetTag()); err != nil {
		return booted, errors.New("read the version: it is not a version")
	}
	return booted, nil
}

func readRelease(ctx context.Context, c *client.Client) (booted release, extensions []string, err error) {
	if booted.version, err = readVersion(ctx, c); err != nil {
		return booted, nil, err
	}
	list, err := safe.StateListAll[*runtime.ExtensionStatus](ctx, c.COSI)
	if err != nil {
		return booted, nil, failed("list the extensions", err)
	}
	for extension := range list.All() {
		switch about := extension.TypedSpec().Metadata; about.Name {
		case schematicExtension:
			booted.schematic = schematicOf(about.Version)
		case "modules.dep":
			// Talos adds this one itself, beside any extension with kernel modules.
		default:
			extensions = append(extensions, about.Name)
		}
	}
	return booted, extensions, nil
}

func readBoot(ctx context.Context, c *client.Client) (string, error) {
	reader, err := c.Read(ctx, "/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", failed("read the boot ID", err)
	}
	defer reader.Close()
	text, err := io.ReadAll(reader)
	if err == nil && len(text) == 0 {
		// Machinery reports a stream that timed out as one that ended.
		err = context.DeadlineExceeded
	}
	return strings.TrimSpace(string(text)), failed("read the boot ID", err)
}

// readService returns nil for a service that is not loaded.
func readService(ctx context.Context, c *client.Client, id string) (*machineapi.ServiceInfo, error) {
	reply, err := c.ServiceList(ctx)
	if err != nil {
		return nil, failed("list the services", err)
	}
	for _, message := range reply.GetMessages() {
		for _, service := range message.GetServices() {
			if service.GetId() == id {
				return service, nil
			}
		}
	}
	return nil, nil
}

func running(service *machineapi.ServiceInfo) bool {
	return service.GetState() == "Running"
}
