package talosnode

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// asWorker turns the bench's config into a worker's, which has no key of a CA.
func (b *bench) asWorker(config string) string {
	parsed, err := parseConfig([]byte(config), newestMinor)
	b.must(err)
	worker := parsed.Clone()
	raw := worker.RawV1Alpha1()
	raw.MachineConfig.MachineType, raw.MachineConfig.MachineCA.Key, raw.ClusterConfig.ClusterCA.Key = "worker", nil, nil
	raw.ClusterConfig.EtcdConfig = nil
	text, err := worker.EncodeString()
	b.must(err)
	return text
}

func TestAWorkerTrustsWhomItsControlPlaneDoes(t *testing.T) {
	onBench(t, "", "v1.12.6", func(b *bench) {
		other, err := sim.NewCA("other")
		b.must(err)
		accepting := b.with("acceptedCAs: [{crt: " + base64.StdEncoding.EncodeToString(other.Cert) + "}]")
		controlPlane, worker := b.running(1), b.add()
		b.must(worker.StartConfigured([]byte(b.asWorker(accepting))))
		trustsOnlyItsOwn := func() bool {
			time.Sleep(5 * time.Second)
			worker.mu.Lock()
			defer worker.mu.Unlock()
			config, err := worker.handshake()
			b.must(err)
			return config.ClientCAs.Equal(b.trust.RootCAs)
		}
		if !trustsOnlyItsOwn() {
			b.Error("the worker follows its own config")
		}
		b.must(b.apply(controlPlane, modeNoReboot, accepting))
		b.must(worker.Inject(sim.Reboot))
		if trustsOnlyItsOwn() {
			b.Error("the worker does not follow the control plane")
		}
	})
}

func TestAWorkerNeedsTheCertificatePortToBoot(t *testing.T) {
	onBench(t, "", "v1.12.6", func(b *bench) {
		controlPlane, worker := b.running(1), b.add()
		b.must(worker.StartConfigured([]byte(b.asWorker(b.config))))
		b.must(b.apply(controlPlane, modeNoReboot, b.config+"---\napiVersion: v1alpha1\nkind: NetworkRuleConfig\n"+
			"name: trustd\nportSelector: {ports: [50001], protocol: tcp}\ningress: [{subnet: 192.0.2.0/24}]\n"))
		time.Sleep(5 * time.Second)
		b.must(worker.Handshake(b.trust))
		b.must(worker.Inject(sim.Reboot))
		time.Sleep(5 * time.Second)
		if worker.Handshake(b.trust) == nil {
			b.Error("the worker has a certificate")
		}
	})
}

func TestAJoiningMachineRemovesTheMemberOfItsName(t *testing.T) {
	onBench(t, "", "v1.12.6", func(b *bench) {
		b.must(b.running(3).ResetGeneric(b.Context(), &machine.ResetRequest{
			Reboot: true, SystemPartitionsToWipe: []*machine.ResetPartitionSpec{{Label: "EPHEMERAL", Wipe: true}},
		}))
		time.Sleep(time.Minute)
		b.wantEvents(sim.EventEtcdRemove, "cp3")
		if members := b.site.Cluster.Etcd().Members; len(members) != 3 || !members[2].Up || members[2].Learner {
			b.Errorf("got %+v", members)
		}
	})
}

func TestMaintenanceModeServesReadersFromTalos13(t *testing.T) {
	for version, codesWanted := range map[string][2]codes.Code{
		"v1.12.6": {codes.Unimplemented, codes.Unimplemented}, "v1.13.7": {codes.OK, codes.PermissionDenied},
	} {
		onBench(t, version, version, func(b *bench) {
			b.must(b.add().StartBlank(version))
			c := dial(b.nodes[0], &tls.Config{InsecureSkipVerify: true})
			_, err := c.ServiceList(b.Context())
			b.wantError(err, codesWanted[0], "")
			b.wantError(c.Reboot(b.Context()), codesWanted[1], "")
		})
	}
}

func TestTheBackupRoleReadsEtcd(t *testing.T) {
	onBench(t, "", "v1.12.6", func(b *bench) {
		b.running(1)
		for _, method := range []string{"EtcdSnapshot", "EtcdStatus", "EtcdMemberList", "EtcdAlarmList", "Version"} {
			err := b.nodes[0].serve(b.Context(), "/machine.MachineService/"+method, role.MakeSet(role.EtcdBackup),
				func(context.Context) error { return nil })
			if (err == nil) != strings.HasPrefix(method, "Etcd") {
				b.Errorf("%s: %v", method, err)
			}
		}
	})
}

func TestAWorkerNeedsAControlPlanesTokenToBoot(t *testing.T) {
	onBench(t, "", "v1.12.6", func(b *bench) {
		b.running(1)
		config, err := parseConfig([]byte(b.config), newestMinor)
		b.must(err)
		right, wrong := b.add(), b.add()
		text := b.asWorker(b.config)
		b.must(right.StartConfigured([]byte(text)))
		b.must(wrong.StartConfigured([]byte(strings.Replace(text, config.Machine().Security().Token(), "a.b", 1))))
		time.Sleep(5 * time.Second)
		if b.must(right.Handshake(b.trust)); wrong.Handshake(b.trust) == nil {
			b.Error("a worker with another token has a certificate")
		}
	})
}
