package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func TestTalosRestore(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{ControlPlanes: 3, Workers: 1, RebootTime: 150 * time.Millisecond})
	f.edit(t, fmt.Sprintf("rollout: {snapshots: {dir: %q}}", f.lab.Path("snapshots")))
	f.commit(t, "Keep snapshots")
	f.apply(t)
	f.tell(t,
		story{"after every control plane has lost its data", testTalosDataComesBack},
		story{"from a snapshot of the first release, with blank replacements", testTalosReplacements},
	)
}

func (f fleet) plantOnTalos(t *testing.T, name string) {
	t.Helper()
	f.kubectl(t, "create", "configmap", name, "--from-literal=word="+name)
	f.kubectl(t, "create", "secret", "generic", name, "--from-literal=password=hunter2")
}

// wantPlantedOnTalos reads through a control plane, and wants these ConfigMaps and Secrets and no others.
func (f fleet) wantPlantedOnTalos(t *testing.T, names ...string) {
	t.Helper()
	var want string
	for _, name := range names {
		want += name + "=" + name + " "
	}
	for _, name := range names {
		want += name + "=aHVudGVyMg== "
	}
	got := f.kubectl(t, "--server", "https://"+f.cluster.Machine("cp2").Address+":6443", "get", "configmaps,secrets",
		"--field-selector=metadata.name!=kube-root-ca.crt",
		"--output=jsonpath={range .items[*]}{.metadata.name}={.data.word}{.data.password} {end}").stdout
	if got != want {
		t.Fatalf("want %q, got %q", want, got)
	}
}

func (f fleet) awaitTalosPlanes(t *testing.T) {
	t.Helper()
	for _, name := range []string{"cp1", "cp2", "cp3"} {
		address := f.cluster.Machine(name).Address + ":50000"
		labtest.Eventually(t, name+" to boot", func() bool { return answers(address) })
	}
}

func testTalosDataComesBack(t *testing.T, f fleet) {
	f.plantOnTalos(t, "first")
	f.ok(t, "snapshot", "save", "lab")
	f.plantOnTalos(t, "later")
	since := f.lab.Events.FromNow()
	for _, name := range []string{"cp1", "cp2", "cp3"} {
		f.inject(t, name, sim.LoseData)
	}
	wantEvents(t, since(), sim.EventDataErased, "cp3")
	f.awaitTalosPlanes(t)
	f.run(t, "plan").wantCode(t, 2).wantText(t, "lost its data", "gitopsctl restore")

	f.ok(t, "restore", "lab", "--yes").wantText(t, "! every change to the cluster's objects since")
	f.wantPlantedOnTalos(t, "first")
	wantEvents(t, since(), sim.EventBootstrap)
	wantEvents(t, since(), sim.EventReboot, "worker1")
	f.wantEmptyPlan(t)
}

func testTalosReplacements(t *testing.T, f fleet) {
	f.plantOnTalos(t, "second")
	// The first release wrote nothing but etcd's snapshot, encrypted.
	file, err := os.Create(f.lab.Path("snapshots", "lab", "etcd-"+time.Now().UTC().Format("20060102T150405.000Z")+
		".snapshot.age"))
	check(t, err)
	encrypted, err := age.Encrypt(file, f.lab.Identity.Recipient())
	check(t, err)
	check(t, errors.Join(f.cluster.Sim.Snapshot(t.Context(), encrypted), encrypted.Close(), file.Close()))
	f.plantOnTalos(t, "later")

	for _, name := range []string{"cp1", "cp2"} {
		f.inject(t, name, sim.Replace)
		f.editNode(t, name, fmt.Sprintf("enroll: {fingerprint: %q}", f.cluster.Machine(name).Enroll))
	}
	// Started without a quorum, the last member gives no snapshot.
	f.inject(t, "cp3", sim.Reboot)
	f.awaitTalosPlanes(t)
	f.run(t, "plan").wantCode(t, 2).wantText(t, "gitopsctl restore")

	restored := f.ok(t, "restore", "lab", "--yes").wantText(t, "all of /var is wiped", "saved what was left on cp3")
	f.wantPlantedOnTalos(t, "first", "second")
	f.wantEmptyPlan(t)

	_, saved, _ := strings.Cut(restored.String(), "saved what was left on cp3 as ")
	f.ok(t, "snapshot", "verify", "lab", "--snapshot", strings.Fields(saved)[0])
}
