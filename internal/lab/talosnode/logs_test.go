package talosnode

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"
)

func TestLogsAreTailedAsTalosDoes(t *testing.T) {
	onBench(t, "a kubelet that crashes", "v1.13.9", func(b *bench) {
		c := b.running(1)
		read := func(namespace, id string, tail int32) (string, error) {
			stream, err := c.Logs(b.Context(), namespace, common.ContainerDriver_CRI, id, false, tail)
			b.must(err)
			reader, err := client.ReadStream(stream)
			b.must(err)
			text, err := io.ReadAll(reader)
			return string(text), err
		}
		b.must(b.apply(c, modeAuto,
			strings.Replace(b.config, "\n    kubelet:\n", "\n    kubelet:\n        extraArgs: {bogus: x}\n", 1)))
		time.Sleep(18 * time.Second)
		for tail, lines := range map[int32]int{-1: 5, 0: 0, 2: 2, 100: 5} {
			if text, err := read("system", kubelet, tail); err != nil || strings.Count(text, "\n") != lines {
				b.Errorf("a tail of %d gives %v:\n%s", tail, err, text)
			}
		}
		if text, _ := read("k8s.io", "kube-system/kube-scheduler-cp1:kube-scheduler", -1); !strings.Contains(
			text, " stderr F I") {
			b.Errorf("the scheduler, which outlives the kubelet, has logged %q", text)
		}
		_, err := read("system", "nothing", -1)
		b.wantError(err, codes.Unknown, "was not registered")
		_, err = read("k8s.io", "kube-system/nothing:nothing", -1)
		b.wantError(err, codes.Unknown, "not found")
	})
}
