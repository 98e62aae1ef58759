package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// BenchmarkPlanWithLatency plans 6 and 60 nodes, each of whose round trips takes 50 ms longer.
func BenchmarkPlanWithLatency(b *testing.B) {
	for _, distro := range []string{"talos", "k3s"} {
		b.Run(distro, func(b *testing.B) { planWithLatency(b, distro) })
	}
}

func planWithLatency(b *testing.B, distro string) {
	median := func(workers int) time.Duration {
		f := newFleet(b, lab.Options{Distro: distro, ControlPlanes: 3, Workers: workers})
		defer f.lab.Close()
		for _, machine := range f.cluster.Machines {
			f.inject(b, machine.Name, sim.Slow)
		}
		f.edit(b, "defaults: {kubelet: {extraArgs: {max-pods: 250}}}")
		f.ok(b, "plan")
		times := make([]time.Duration, 5)
		for i := range times {
			started := time.Now()
			f.ok(b, "plan")
			times[i] = time.Since(started)
		}
		if distro == "k3s" {
			connections, _ := f.cluster.K3sHost("cp1").Logins()
			atMost(b, "connections/plan", float64(connections)/float64(len(times)+1), 1)
		}
		slices.Sort(times)
		return times[len(times)/2]
	}
	few, many := median(3), median(57)
	b.ReportMetric(few.Seconds(), "s/6-nodes")
	b.ReportMetric(many.Seconds(), "s/60-nodes")
	atMost(b, "ratio", many.Seconds()/few.Seconds(), 3)
}
