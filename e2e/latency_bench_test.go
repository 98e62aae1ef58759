package e2e

import (
	"testing"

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
	const rounds = 5
	median := func(workers int) float64 {
		f := newFleet(b, lab.Options{Distro: distro, ControlPlanes: 3, Workers: workers})
		defer f.lab.Close()
		for _, machine := range f.cluster.Machines {
			f.inject(b, machine.Name, sim.Slow)
		}
		f.edit(b, "defaults: {kubelet: {extraArgs: {max-pods: 250}}}")
		f.ok(b, "plan")
		seconds := medianTimes(rounds, func() { f.ok(b, "plan") })[0] / 1000
		if distro == "k3s" {
			connections, _ := f.cluster.K3sHost("cp1").Logins()
			atMost(b, "connections/plan", float64(connections)/(rounds+1), 1)
		}
		return seconds
	}
	few, many := median(3), median(57)
	b.ReportMetric(few, "s/6-nodes")
	b.ReportMetric(many, "s/60-nodes")
	atMost(b, "ratio", many/few, 3)
}
