package live

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/client"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/adopt"
	"github.com/gitopsctl/gitopsctl/internal/talos"
)

// callTimeout bounds the reading of one node, and each way of listing the others.
const callTimeout = 20 * time.Second

// machine is what a Talos node says about itself.
type machine struct {
	adopt.Machine
	// aliases are all the names that it goes by.
	aliases []string
}

// readTalosconfig returns a context of a talosconfig. Talos's own loader would create a missing file.
func readTalosconfig(path, name string) (*clientconfig.Context, error) {
	if path == "" {
		path = os.Getenv("TALOSCONFIG")
	}
	if home, err := os.UserHomeDir(); path == "" && err == nil {
		path = filepath.Join(home, ".talos", "config")
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the talosconfig: %w\n  hint: name it with --talosconfig; for K3s, use --ssh", err)
	}
	file, err := clientconfig.FromBytes(data)
	if err != nil || len(file.Contexts) == 0 {
		return nil, fmt.Errorf("%s is not a talosconfig", path)
	}
	if name == "" {
		name = file.Context
	}
	switch c := file.Contexts[name]; {
	case c == nil:
		return nil, fmt.Errorf("%s has no context %q", path, name)
	case c.CA == "" || c.Crt == "" || c.Key == "" || c.Auth.SideroV1 != nil:
		return nil, fmt.Errorf(
			"%s: context %q has no client certificate; a cluster that Omni manages cannot be imported", path, name)
	default:
		return c, nil
	}
}

// dial connects to an address, and not to the talosconfig's endpoints: the spec's addresses must work for a plan.
func (s *survey) dial(ctx context.Context, address string, options ...grpc.DialOption) (*client.Client, error) {
	return client.New(ctx, client.WithEndpoints(address), client.WithGRPCDialOptions(options...),
		client.WithConfigContext(&clientconfig.Context{CA: s.login.CA, Crt: s.login.Crt, Key: s.login.Key}))
}

func (s *survey) read(ctx context.Context, address string) (*machine, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	c, err := s.dial(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	defer c.Close()
	m := &machine{Machine: adopt.Machine{Address: address}}
	if err := m.read(ctx, c); err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return m, nil
}

func (m *machine) read(ctx context.Context, c *client.Client) error {
	reply, err := c.Version(ctx)
	if err != nil {
		return err
	}
	for _, message := range reply.GetMessages() {
		m.Version, m.Platform = message.GetVersion().GetTag(), message.GetPlatform().GetName()
	}
	raw, err := talos.ReadConfig(ctx, c)
	if err != nil {
		return err
	}
	if err := m.SetConfig(raw); err != nil {
		return err
	}
	extensions, err := safe.StateListAll[*runtime.ExtensionStatus](ctx, c.COSI)
	if err != nil {
		return err
	}
	for extension := range extensions.All() {
		if metadata := extension.TypedSpec().Metadata; metadata.Name == "schematic" {
			m.Schematic = metadata.Version
		}
	}

	m.aliases = []string{m.Hostname()}
	if nodename, err := safe.StateGetByID[*k8s.Nodename](ctx, c.COSI, k8s.NodenameID); err == nil {
		m.aliases = append(m.aliases, nodename.TypedSpec().Nodename)
	}
	if hostname, err := safe.StateGetByID[*network.HostnameStatus](ctx, c.COSI, network.HostnameID); err == nil {
		m.aliases = append(m.aliases, hostname.TypedSpec().Hostname, hostname.TypedSpec().FQDN())
	}
	if m.aliases = slices.DeleteFunc(m.aliases, func(name string) bool { return name == "" }); len(m.aliases) == 0 {
		return errors.New("the node has no hostname yet")
	}
	m.Name = m.aliases[0]
	return nil
}

func (m *machine) goesBy(name string) bool {
	return slices.ContainsFunc(m.aliases, func(alias string) bool { return strings.EqualFold(alias, name) })
}

func hostOf(address string) string { return clusters.Node{Address: address}.Host() }

// mayMove reports whether the address that the node was read by could lead to another node next time.
func (m *machine) mayMove() bool {
	_, err := netip.ParseAddr(hostOf(m.Address))
	first, _, _ := strings.Cut(hostOf(m.Address), ".")
	return m.IsVIP(m.Address) || err != nil && !m.goesBy(first) && !m.goesBy(hostOf(m.Address))
}

// withPortOf gives a bare address the port of another, if that has one.
func withPortOf(other, address string) string {
	_, port, err := net.SplitHostPort(other)
	if _, _, bare := net.SplitHostPort(address); err != nil || bare == nil {
		return address
	}
	return net.JoinHostPort(hostOf(address), port)
}
