package e2e

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

func (c served) metric(b *testing.B, name string) float64 {
	b.Helper()
	_, rest, _ := strings.Cut(c.get(b, "/metrics"), "\n"+name+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	check(b, err)
	return value
}

// liveHeapMiB is what an idle controller holds on to. Its resident size says more about the time
// of its last garbage collection, so this scrapes until the scrapes have caused fresh ones.
func (c served) liveHeapMiB(b *testing.B) float64 {
	const collections = "go_gc_duration_seconds_count"
	// Single collections differ by several MiB either way, which is more than the growth that counts as a leak.
	const settling, counted = 2, 10
	var sum float64
	for i := range settling + counted {
		before := c.metric(b, collections)
		c.await(b, "a garbage collection", func() bool { return c.metric(b, collections) > before })
		if i >= settling {
			// The next collection is due at twice the live heap.
			sum += c.metric(b, "go_memstats_next_gc_bytes") / 2
		}
	}
	return sum / counted / (1 << 20)
}

// bigFleet is the real controller and engine, with 100 clusters of 10 simulated Talos nodes.
type bigFleet struct {
	fleet
	controller served
	edits      int
}

// BenchmarkController polls every 100 ms, and leaves drift checks off, so that each contact has one cause.
func BenchmarkController(b *testing.B) {
	f := &bigFleet{fleet: newFleet(b, lab.Options{Clusters: 100, ControlPlanes: 3, Workers: 7, MemoryAPI: true})}
	home := newShell(b, b.TempDir(), f.lab.Env()...)
	home.write(b, "config.yaml", "version: 1\ndriftInterval: 1h")
	f.controller = serveWith(b, home, binary(b, "gitopsctl"), "--repo", f.dir, "--config", "config.yaml")
	f.awaitInSync(b, f.git(b, "rev-parse", "HEAD"), f.lab.Clusters)
	f.controller.await(b, "the first backups", func() bool {
		time.Sleep(250 * time.Millisecond)
		all := f.controller.fleet(b).Clusters
		return !slices.ContainsFunc(all, func(k status.Cluster) bool { return k.Snapshots == nil })
	})

	b.Run("PushToOne", f.pushToOne)
	b.Run("1000Reconciles", f.thousandReconciles)
	b.Run("20Unreachable", f.twentyUnreachable)
}

func (f *bigFleet) awaitInSync(b *testing.B, commit string, clusters []*lab.Cluster) {
	b.Helper()
	f.controller.await(b, "the clusters to be in sync", func() bool {
		time.Sleep(250 * time.Millisecond)
		done := map[string]bool{}
		for _, k := range f.controller.fleet(b).Clusters {
			done[k.Name] = k.State == status.InSync && k.Commit.Hash == commit
		}
		return !slices.ContainsFunc(clusters, func(c *lab.Cluster) bool { return !done[c.Name] })
	})
}

// touch changes the clusters' files, and nothing that they render. It goes to and fro, since ever
// new content would fill the bounded caches of files, and hide a leak behind them.
func (f *bigFleet) touch(b *testing.B, clusters []*lab.Cluster) {
	for _, c := range clusters {
		spec, touched := strings.CutSuffix(f.read(b, c.SpecPath()), "# touched\n")
		if !touched {
			spec += "# touched\n"
		}
		f.write(b, c.SpecPath(), spec)
	}
}

// push changes one worker of a cluster, and returns the seconds from the commit until that node has it.
func (f *bigFleet) push(b *testing.B, c *lab.Cluster) float64 {
	f.edits++
	labtest.EditNode(b, c, "worker1", fmt.Sprintf("sysctls: {net.core.somaxconn: '%d'}", 1000+f.edits))
	since := f.lab.Events.FromNow()
	commit, pushed := f.commit(b, "Change a worker"), time.Now()
	f.awaitInSync(b, commit, []*lab.Cluster{c})
	history := since()
	i := slices.IndexFunc(history, func(e sim.Event) bool {
		return e.Cluster == c.Name && e.Event == sim.EventConfigure
	})
	if i < 0 {
		b.Fatalf("%s was not configured:\n%s", c.Name, history)
	}
	return history[i].Time.Sub(pushed).Seconds()
}

func (f *bigFleet) visits() (counts []int64) {
	for _, c := range f.lab.Clusters {
		counts = append(counts, c.Kubernetes.Memory.Visits.Load())
	}
	return counts
}

func (f *bigFleet) pushToOne(b *testing.B) {
	var slowest, contacted float64
	for b.Loop() {
		for _, c := range f.lab.Clusters[95:] {
			before, reached := f.visits(), 0.0
			slowest = max(slowest, f.push(b, c))
			for i, count := range f.visits() {
				if count != before[i] {
					reached++
				}
			}
			contacted = max(contacted, reached)
		}
	}
	atMost(b, "s-to-apply", slowest, 2)
	atMost(b, "clusters-contacted", contacted, 1)
}

func (f *bigFleet) thousandReconciles(b *testing.B) {
	c := f.controller
	var memory, goroutines, files []float64
	before := c.metric(b, "gitopsctl_reconcile_duration_seconds_count")
	for b.Loop() {
		for range 10 {
			f.touch(b, f.lab.Clusters)
			f.awaitInSync(b, f.commit(b, "Touch every cluster"), f.lab.Clusters)
			memory = append(memory, c.liveHeapMiB(b))
			goroutines = append(goroutines, c.metric(b, "go_goroutines"))
			files = append(files, c.metric(b, "process_open_fds"))
		}
	}
	growth := func(samples []float64) float64 { return slices.Min(samples[len(samples)-3:]) - slices.Min(samples[:3]) }
	b.ReportMetric(c.metric(b, "gitopsctl_reconcile_duration_seconds_count")-before, "reconciles")
	b.ReportMetric(goroutines[len(goroutines)-1], "goroutines")
	b.ReportMetric(memory[len(memory)-1], "MiB-heap")
	atMost(b, "MiB-peak", c.peakMiB(), 300)
	atMost(b, "MiB-heap-growth", growth(memory), 3)
	atMost(b, "goroutines-growth", growth(goroutines), 5)
	atMost(b, "files-growth", growth(files), 5)
}

// staySilent takes over an address of the lab. A refusal would be the easy case: this makes callers wait.
func staySilent(b *testing.B, address string) {
	labtest.Eventually(b, address+" to be free", func() bool {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			b.Cleanup(func() { _ = listener.Close() })
		}
		return err == nil
	})
}

// twentyUnreachable lets one commit touch 20 clusters that have just gone dark, and one that has not.
func (f *bigFleet) twentyUnreachable(b *testing.B) {
	dark := f.lab.Clusters[:20]
	for _, c := range dark {
		for _, m := range c.Machines {
			check(b, c.Inject(m.Name, sim.Disconnect))
			staySilent(b, m.Address+":50000")
			staySilent(b, m.Address+":6443")
		}
		staySilent(b, c.VIP+":6443")
	}
	var slowest float64
	for b.Loop() {
		for _, c := range f.lab.Clusters[95:] {
			f.touch(b, dark)
			slowest = max(slowest, f.push(b, c))
		}
	}
	atMost(b, "s-to-apply", slowest, 2)
	atMost(b, "MiB-peak", f.controller.peakMiB(), 300)
}

// BenchmarkOfflineScaling compares whole processes on 1,000 clusters of 10 nodes with 100.
func BenchmarkOfflineScaling(b *testing.B) {
	small, large := offlineFleet(b, 100), offlineFleet(b, 1000)
	for _, args := range [][]string{{"validate"}, {"render", "-o", b.TempDir()}, {"diff", "--base", "HEAD"}} {
		b.Run(args[0], func(b *testing.B) {
			for b.Loop() {
				smallSeconds, smallMiB := small.measure(b, args...)
				largeSeconds, largeMiB := large.measure(b, args...)
				b.ReportMetric(smallSeconds, "s-at-100")
				b.ReportMetric(smallMiB, "MiB-at-100")
				atMost(b, "times-the-time", largeSeconds/smallSeconds, 12)
				atMost(b, "times-the-memory", largeMiB/smallMiB, 12)
			}
		})
	}
}

// offlineFleet is a repository of clusters, with an edit to all of them in its working tree.
func offlineFleet(b *testing.B, count int) shell {
	identity, err := age.GenerateX25519Identity()
	check(b, err)
	bundle, err := lab.NewTalosBundle()
	check(b, err)
	plain, err := yaml.Marshal(bundle)
	check(b, err)
	s := newShell(b, b.TempDir(), "SOPS_AGE_KEY="+identity.String())
	const shared = `talos: {version: v1.12.6, contract: v1.12}
kubernetes: {version: v1.34.3}
defaults: {installDisk: /dev/vda, kubelet: {extraArgs: {max-pods: "%d"}}}
`
	s.write(b, "shared.yaml", fmt.Sprintf(shared, 110))
	for i := range count {
		subnet := fmt.Sprintf("127.%d.%d.", 1+i/250, i%250)
		spec := "apiVersion: gitopsctl/v1\nkind: Cluster\nextends: [../../shared.yaml]\ntalos: {secrets: " +
			"secrets.sops.yaml}\n" +
			"vip: {address: " + subnet + "100, interface: eth0}\nnodes:\n"
		for n := range 10 {
			role := "worker"
			if n < 3 {
				role = "controlplane"
			}
			spec += fmt.Sprintf("  - {name: node%d, address: %s%d, role: %s}\n", n, subnet, n+1, role)
		}
		encrypted, err := sops.Encrypt(plain, []string{identity.Recipient().String()})
		check(b, err)
		s.write(b, fmt.Sprintf("clusters/c%d/cluster.yaml", i), spec)
		s.write(b, fmt.Sprintf("clusters/c%d/secrets.sops.yaml", i), string(encrypted))
	}
	s.git(b, "init", "--initial-branch=main")
	s.commit(b, "Describe the fleet")
	s.write(b, "shared.yaml", fmt.Sprintf(shared, 250))
	return s
}
