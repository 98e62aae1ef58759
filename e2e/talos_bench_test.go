package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// BenchmarkTalosPlanWithLatency plans 6 and 60 nodes, each of whose calls takes 50 ms longer.
func BenchmarkTalosPlanWithLatency(b *testing.B) {
	median := func(workers int) time.Duration {
		f := newFleet(b, lab.Options{ControlPlanes: 3, Workers: workers})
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
		slices.Sort(times)
		return times[len(times)/2]
	}
	few, many := median(3), median(57)
	b.ReportMetric(few.Seconds(), "s/6-nodes")
	b.ReportMetric(many.Seconds(), "s/60-nodes")
	b.ReportMetric(many.Seconds()/few.Seconds(), "ratio")
}
