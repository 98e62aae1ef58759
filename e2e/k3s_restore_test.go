package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func TestK3sRestore(t *testing.T) {
	t.Parallel()
	for datastore, servers := range map[string][]string{"etcd": {"cp1", "cp2", "cp3"}, "SQLite": {"cp1"}} {
		t.Run(datastore, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, lab.Options{
				Distro: "k3s", ControlPlanes: len(servers), Workers: 1, RebootTime: 150 * time.Millisecond,
			})
			f.edit(t, fmt.Sprintf("rollout: {snapshots: {dir: %q}}", f.lab.Path("snapshots")))
			f.commit(t, "Keep snapshots")
			f.apply(t)
			plantOnK3s(t, f, "first")
			f.ok(t, "snapshot", "save", "lab")
			plantOnK3s(t, f, "later")

			// The first server founds an empty cluster, which the others join.
			since := f.lab.Events.FromNow()
			for _, name := range servers {
				f.inject(t, name, sim.LoseData)
			}
			labtest.Eventually(t, "an empty cluster", func() bool { return since().Count(sim.EventUp) == len(servers) })
			wantOnK3s(t, f)
			restored := restoreK3s(t, f, servers)
			_, saved, _ := strings.Cut(restored.String(), "saved what was left on cp1 as ")
			f.ok(t, "snapshot", "verify", "lab", strings.Fields(saved)[0])

			plantOnK3s(t, f, "later")
			for _, name := range servers {
				f.inject(t, name, sim.Replace)
				f.editNode(t, name, fmt.Sprintf("ssh: {hostKey: %q}", f.cluster.Machine(name).Enroll))
			}
			f.commit(t, "Replace the servers")
			f.run(t, "plan").wantCode(t, 2).wantText(t, "gitopsctl restore")
			restoreK3s(t, f, servers)
		})
	}
}

func plantOnK3s(t *testing.T, f fleet, name string) {
	t.Helper()
	f.kubectl(t, "create", "configmap", name, "--from-literal=word="+name)
	f.kubectl(t, "create", "secret", "generic", name, "--from-literal=word=hunter2")
}

// wantOnK3s wants these ConfigMaps and Secrets, each as its name and its value, and no others.
func wantOnK3s(t *testing.T, f fleet, objects ...string) {
	t.Helper()
	got := f.kubectl(t, "get", "configmaps,secrets", "--field-selector=metadata.name!=kube-root-ca.crt",
		"--output=jsonpath={range .items[*]}{.metadata.name}={.data.word} {end}").stdout
	if want := strings.Join(objects, " "); strings.TrimSpace(got) != want {
		t.Fatalf("want %q, got %q", want, got)
	}
}

func restoreK3s(t *testing.T, f fleet, servers []string) outcome {
	t.Helper()
	since := f.lab.Events.FromNow()
	restored := f.ok(t, "restore", "lab", "--yes").wantText(t, "every change to the cluster's objects since")
	wantOnK3s(t, f, "first=first", "first=aHVudGVyMg==")
	wantEvents(t, since(), sim.EventUp, append(servers, "worker1")...)
	wantEvents(t, since(), sim.EventBootstrap)
	f.wantEmptyPlan(t)

	spec, err := f.cluster.Spec()
	check(t, err)
	_, commands := f.cluster.K3sHost("cp1").Logins()
	if strings.Contains(restored.String()+strings.Join(commands, "\n"), spec.K3s.Token) {
		t.Error("the token is in the output or in a command line")
	}
	server := f.lab.Path("hosts", "lab", "cp1", "var/lib/rancher/k3s/server")
	if _, err := os.Stat(filepath.Join(server, "gitopsctl-restore")); err == nil {
		t.Error("the plain snapshot is still on cp1")
	}
	if info, err := os.Stat(filepath.Join(server, "db")); err != nil || info.Mode().Perm() != fs.FileMode(0o700) {
		t.Errorf("others than root can read the database: %v, %v", info, err)
	}
	return restored
}
