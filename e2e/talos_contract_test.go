package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func TestAClusterOnTalos14sContract(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{
		Workers: 1, Blank: true, TalosVersion: "v1.14.0", TalosContract: "v1.14", RebootTime: 150 * time.Millisecond,
	})
	f.edit(t, "{gatewayAPI: {version: v1.3.0}, cilium: {version: 1.18.11}, rollout: {settle: 100ms}}")
	f.apply(t, "--bootstrap")
	wantServing(t, f, "v1.14.0", "v1.34.3", "cp1", "worker1")

	f.edit(t, "kubernetes: {version: v1.35.2}")
	since := f.lab.Events.FromNow()
	f.apply(t)
	wantServing(t, f, "v1.14.0", "v1.35.2", "cp1", "worker1")
	var restarts []string
	for _, event := range since() {
		if event.Event == sim.EventRestart {
			restarts = append(restarts, event.Detail)
		}
	}
	// The scheduler's step restarts the API server too, in either order.
	if len(restarts) > 4 {
		slices.Sort(restarts[2:4])
	}
	want := []string{
		"kube-apiserver", "kube-controller-manager", "kube-apiserver", "kube-scheduler", "kubelet", "kubelet",
	}
	if !slices.Equal(restarts, want) || since().Count(sim.EventDown) > 0 {
		t.Errorf("want no reboot, and the restarts %v:\n%s", want, since())
	}
}
