package e2e

import (
	"fmt"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
)

// BenchmarkRender1000Nodes compares the whole process, which decrypts, validates and writes,
// with a bare machinery loop that only generates, patches and encodes.
func BenchmarkRender1000Nodes(b *testing.B) {
	const nodes = 1000
	o := newOffice(b, nodes-3)
	// With a label of its own, no node shares its main document.
	o.replace(b, "site: office", `site: office, host: "${{ node.name }}"`)
	_, peak := o.withKey.measure(b, "render", "-o", b.TempDir())
	for b.Loop() {
		times := medianTimes(5, func() { o.withKey.ok(b, "render", "-o", b.TempDir()) }, func() {
			bareMachineryLoop(b, nodes)
		})
		whole, bare := times[0], times[1]
		b.ReportMetric(whole, "render-ms")
		b.ReportMetric(bare, "machinery-ms")
		atMost(b, "ratio", whole/bare, 1)
	}
	atMost(b, "peak-MiB", peak, 150)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkRenderContract114 is the same render on contract v1.14, which no machinery of ours can be compared with.
func BenchmarkRenderContract114(b *testing.B) {
	o := newOffice(b, 997)
	o.replace(b, "site: office", `site: office, host: "${{ node.name }}"`, "v1.12.6", "v1.14.0", "v1.12", "v1.14",
		"cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}",
		"apiVersion: v1alpha1, kind: KubeAPIServerConfig, extraArgs: {event-ttl: 2h}")
	_, peak := o.withKey.measure(b, "render", "-o", b.TempDir())
	for b.Loop() {
		b.ReportMetric(medianTimes(5, func() { o.withKey.ok(b, "render", "-o", b.TempDir()) })[0], "render-ms")
	}
	atMost(b, "peak-MiB", peak, 150)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkDiffBase compares a diff of six nodes with starting the program at all.
func BenchmarkDiffBase(b *testing.B) {
	o := newOffice(b, 3)
	o.replace(b, "v1.3.0", "v1.6.1", "max-pods: 110", "max-pods: 250")
	for b.Loop() {
		times := medianTimes(21, func() { o.run(b, "diff", "--base", "HEAD").wantCode(b, 1) }, func() {
			o.ok(b, "version")
		})
		diff, version := times[0], times[1]
		b.ReportMetric(diff, "diff-ms")
		b.ReportMetric(version, "version-ms")
		atMost(b, "ratio", diff/version, 2)
	}
	b.ReportMetric(0, "ns/op")
}

// bareMachineryLoop gives each worker the same settings, by one patch.
func bareMachineryLoop(b *testing.B, nodes int) {
	bundle, err := officeBundle()
	check(b, err)
	input, err := generate.NewInput("office", "https://198.18.0.1:6443", "1.34.3",
		generate.WithSecretsBundle(bundle), generate.WithVersionContract(config.TalosVersion1_12),
		generate.WithInstallDisk("/dev/sda"))
	check(b, err)
	for i := range nodes {
		generated, err := input.Config(machine.TypeWorker)
		check(b, err)
		patch, err := configpatcher.LoadPatch(fmt.Appendf(nil, `machine:
  nodeLabels: {site: office, host: w%d}
  kubelet: {extraArgs: {max-pods: "110"}, extraConfig: {serializeImagePulls: false}}
  kernel: {modules: [{name: nbd}]}
---
{apiVersion: v1alpha1, kind: HostnameConfig, auto: "off", hostname: w%[1]d}
---
{apiVersion: v1alpha1, kind: ResolverConfig, nameservers: [{address: 198.18.0.2}]}
---
{apiVersion: v1alpha1, kind: LinkConfig, name: eth0, addresses: [{address: 198.18.%d.%d/16}],
  routes: [{gateway: 198.18.0.254}]}
`, i, 2+i/250, i%250))
		check(b, err)
		output, err := configpatcher.Apply(configpatcher.WithConfig(generated), []configpatcher.Patch{patch})
		check(b, err)
		patched, err := output.Config()
		check(b, err)
		_, err = patched.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
		check(b, err)
	}
}
