package talosnode

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gitopsctl/gitopsctl/internal/lab/fakekube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// bench is a site on virtual time. Its machines are control planes that share one config.
type bench struct {
	*testing.T
	site   *Site
	nodes  []*Node
	config string
	bundle *secrets.Bundle
	trust  *tls.Config
}

func onBench(t *testing.T, name, version string, test func(*bench)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			api := fakekube.New()
			data, err := sim.NewFakeData(api)
			if err != nil {
				t.Fatal(err)
			}
			cluster := sim.NewCluster(sim.Options{
				Events: &sim.Events{}, Kube: api.Client(nil), Data: data, Heartbeat: time.Minute,
			})
			b := &bench{
				T: t, site: &Site{
					Cluster: cluster, RebootTime: time.Second, Snapshot: cluster.Snapshot,
					Schematic: func(string) ([]byte, bool) { return nil, false },
				},
			}
			defer func() {
				for _, n := range b.nodes {
					n.Close()
				}
				cluster.Close()
				time.Sleep(time.Hour)
			}()
			b.generate(version)
			test(b)
		})
	})
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) generate(version string) {
	bundle, err := secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)
	b.must(err)
	b.bundle = bundle
	input, err := generate.NewInput("lab", "https://127.0.0.10:6443", "1.34.3", generate.WithSecretsBundle(bundle),
		generate.WithVersionContract(config.TalosVersion1_11), generate.WithInstallDisk("/dev/vda"),
		generate.WithInstallImage("factory.test/installer/"+emptySchematic+":"+version))
	b.must(err)
	generated, err := input.Config(machinetype.TypeControlPlane)
	b.must(err)
	b.config, err = generated.EncodeString(encoder.WithComments(encoder.CommentsDisabled))
	b.must(err)
	b.trust = &tls.Config{
		RootCAs:              sim.KeyPair{Cert: bundle.Certs.OS.Crt}.Pool(),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return nil, nil },
	}
}

func (b *bench) add() *Node {
	n := b.site.NewNode(fmt.Sprint("cp", len(b.nodes)+1), fmt.Sprint("127.0.0.", 11+len(b.nodes)))
	b.nodes = append(b.nodes, n)
	return n
}

// running adds members of etcd, and returns a client for the last.
func (b *bench) running(count int) *client.Client {
	for range count {
		b.must(b.add().StartConfigured([]byte(b.config)))
	}
	time.Sleep(5 * time.Second)
	return dial(b.nodes[len(b.nodes)-1], b.trust)
}

// enrolled adds a machine that has just been installed.
func (b *bench) enrolled() *client.Client {
	n := b.add()
	b.must(n.StartBlank("v1.12.6"))
	b.must(b.apply(dial(n, &tls.Config{InsecureSkipVerify: true}), modeAuto, b.config))
	time.Sleep(5 * time.Second)
	return dial(n, b.trust)
}

func dial(n *Node, trust *tls.Config) *client.Client {
	return n.Dial(trust, func(_ bool, send func() error) error { return send() })
}

func (b *bench) apply(c *client.Client, mode applyMode, config string) error {
	_, err := c.ApplyConfiguration(b.Context(), &machine.ApplyConfigurationRequest{
		Data: []byte(config), Mode: mode, TryModeTimeout: durationpb.New(time.Minute),
	})
	return err
}

func (b *bench) with(field string) string {
	return strings.Replace(b.config, "\nmachine:\n", "\nmachine:\n    "+field+"\n", 1)
}

func (b *bench) wantActive(want string) {
	b.Helper()
	n := b.nodes[0]
	n.mu.Lock()
	defer n.mu.Unlock()
	if got, _ := n.boot.active.Bytes(); string(got) != want {
		b.Errorf("another config is active:\n%.200s", got)
	}
}

func (b *bench) wantError(err error, code codes.Code, text string) {
	b.Helper()
	if status.Code(err) != code || !strings.Contains(fmt.Sprint(err), text) {
		b.Errorf("got %v, want %s with %q", err, code, text)
	}
}

func (b *bench) wantEvents(event string, nodes ...string) {
	b.Helper()
	if all := b.site.Cluster.Events.All(); !slices.Equal(all.Nodes(event), nodes) {
		b.Errorf("want %s of %v in:\n%s", event, nodes, all)
	}
}

func TestTrials(t *testing.T) {
	for name, next := range map[string]struct {
		request machine.ApplyConfigurationRequest_Mode
		dryRun  bool
		stays   bool
	}{
		"a dry run cancels the rollback":           {modeAuto, true, true},
		"a dry run of a trial does not":            {modeTry, true, false},
		"a second trial rolls back to the first":   {modeTry, false, true},
		"a staged config cancels the rollback too": {modeStaged, false, true},
	} {
		onBench(t, name, "v1.12.6", func(b *bench) {
			c, first := b.running(1), b.with("nodeAnnotations: {trial: first}")
			b.must(b.apply(c, modeTry, first))
			_, err := c.ApplyConfiguration(b.Context(), &machine.ApplyConfigurationRequest{
				Data: []byte(b.with("nodeAnnotations: {trial: second}")), Mode: next.request, DryRun: next.dryRun,
			})
			b.must(err)
			time.Sleep(2 * time.Minute)
			b.wantActive(map[bool]string{true: first, false: b.config}[next.stays])
		})
	}
}

func TestLockOuts(t *testing.T) {
	for name, documents := range map[string]string{
		"a link document ends default DHCP": "kind: LinkConfig\nname: eth1\nmtu: 9000\n",
		"a firewall blocks by default":      "kind: NetworkDefaultActionConfig\ningress: block\n",
		"a rule admits only others": "kind: NetworkRuleConfig\nname: api\nportSelector: {ports: [50000], " +
			"protocol: tcp}\ningress: [{subnet: 192.0.2.0/24}]\n",
	} {
		onBench(t, name, "v1.12.6", func(b *bench) {
			b.must(b.apply(b.running(1), modeTry, b.config+"---\napiVersion: v1alpha1\n"+documents))
			time.Sleep(time.Second)
			if b.nodes[0].Handshake(b.trust) == nil {
				b.Error("the machine still answers")
			}
			time.Sleep(time.Minute)
			b.must(b.nodes[0].Handshake(b.trust))
		})
	}
}

func TestVersions(t *testing.T) {
	const document = "---\napiVersion: v1alpha1\nkind: "
	onBench(t, "1.11", "v1.11.6", func(b *bench) {
		c := b.running(1)
		b.wantError(b.apply(c, modeAuto, b.config+document+"ResolverConfig\n"), codes.InvalidArgument, "not registered")
		b.wantError(b.apply(c, modeAuto, strings.ReplaceAll(b.config, "v1.34.3", "v1.35.0")), codes.InvalidArgument,
			"too new")
	})
	onBench(t, "1.12", "v1.12.6", func(b *bench) {
		c := b.running(1)
		b.wantError(b.apply(c, modeNoReboot, b.with("env: {}")), codes.InvalidArgument, "immediate mode")
		token := b.nodes[0].stored.Machine().Security().Token()
		b.wantError(b.apply(c, modeNoReboot, strings.Replace(b.config, token, "abcdef.0123456789abcdef", 1)),
			codes.InvalidArgument, token)
	})
	onBench(t, "1.13", "v1.13.7", func(b *bench) {
		c := b.running(1)
		b.must(c.Reboot(b.Context()))
		b.wantError(b.apply(c, modeNoReboot, b.config), codes.FailedPrecondition, "reboot")
	})
	onBench(t, "1.14", "v1.14.0", func(b *bench) {
		c, newer := b.running(1), b.with("env: {A: b}")+document+"SysctlConfig\n"
		b.wantError(b.apply(c, modeReboot, b.config), codes.Unimplemented, "")
		b.must(b.apply(c, modeAuto, newer))
		time.Sleep(time.Minute)
		b.wantActive(newer)
		b.wantEvents(sim.EventDown)
	})
}

func TestAFirstInstallHasNoSlotToRollBackTo(t *testing.T) {
	onBench(t, "1.12", "v1.12.6", func(b *bench) {
		n := b.add()
		b.must(n.StartBlank("v1.12.6"))
		b.must(n.Inject(sim.RollBack))
		b.must(b.apply(dial(n, &tls.Config{InsecureSkipVerify: true}), modeAuto, b.config))
		time.Sleep(5 * time.Second)
		b.wantEvents(sim.EventRollback)
		reply, err := dial(n, b.trust).Version(b.Context())
		b.must(err)
		if tag := reply.GetMessages()[0].GetVersion().GetTag(); tag != "v1.12.6" {
			b.Errorf("it runs Talos %q", tag)
		}
	})
}

func TestBootstrap(t *testing.T) {
	onBench(t, "etcd hangs before it, and the others join after it", "v1.12.6", func(b *bench) {
		first, _ := b.enrolled(), b.enrolled()
		ctx, cancel := context.WithTimeout(b.Context(), 35*time.Second)
		defer cancel()
		_, err := first.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{})
		b.wantError(err, codes.DeadlineExceeded, "")

		b.must(first.Bootstrap(b.Context(), &machine.BootstrapRequest{}))
		time.Sleep(5 * time.Second)
		b.wantEvents(sim.EventEtcdJoin, "cp2")
		b.wantError(first.Bootstrap(b.Context(), &machine.BootstrapRequest{}), codes.AlreadyExists, "not empty")
	})
	onBench(t, "a machine that could not join founds a second cluster", "v1.12.6", func(b *bench) {
		b.running(3)
		b.must(b.nodes[0].Inject(sim.PowerOff))
		b.must(b.enrolled().Bootstrap(b.Context(), &machine.BootstrapRequest{}))
		time.Sleep(5 * time.Second)
		b.wantEvents("split-brain", "cp4")
	})
}

func TestDestructiveDefaults(t *testing.T) {
	upgrade := func(b *bench, c *client.Client, image string) error {
		//nolint:staticcheck // It is the call that all versions have.
		_, err := c.MachineClient.Upgrade(b.Context(), &machine.UpgradeRequest{Image: image})
		return err
	}
	onBench(t, "upgrades", "v1.11.6", func(b *bench) {
		c := b.running(2)
		b.wantError(upgrade(b, c, "ghcr.io/siderolabs/installer:v1.12.6"), codes.Unknown, "member count(2)")
		c = b.running(1)
		b.wantError(upgrade(b, c, "factory.test/installer/"+strings.Repeat("a", 64)+":v1.12.6"), codes.Unknown,
			"not found")
		b.must(upgrade(b, c, "factory.test/installer/"+emptySchematic+":v1.14.0"))
		time.Sleep(time.Minute)
		b.wantEvents(sim.EventRollback, "cp3")
	})
	onBench(t, "a zero reset leaves a dead member, and a reboot then costs quorum", "v1.12.6", func(b *bench) {
		b.must(b.running(3).ResetGeneric(b.Context(), &machine.ResetRequest{}))
		time.Sleep(time.Minute)
		b.wantEvents(sim.EventUp)
		b.wantEvents(sim.EventQuorumLost)
		b.must(b.apply(dial(b.nodes[0], b.trust), modeReboot, b.config))
		time.Sleep(time.Minute)
		b.wantEvents(sim.EventQuorumLost, "cp1")
	})
}

func TestRoles(t *testing.T) {
	onBench(t, "lowest role", "v1.12.6", func(b *bench) {
		b.running(1)
		for method, lowest := range map[string]int{
			"Version": 0, "EtcdStatus": 0, "Reboot": 1, "ApplyConfiguration": 2, "Read": 2,
		} {
			for rank, r := range []role.Role{role.Reader, role.Operator, role.Admin} {
				err := b.nodes[0].serve(b.Context(), "/machine.MachineService/"+method, role.MakeSet(r),
					func(context.Context) error { return nil })
				if (err == nil) != (rank >= lowest) {
					b.Errorf("%s as %s: %v", method, r, err)
				}
			}
		}
	})
}
