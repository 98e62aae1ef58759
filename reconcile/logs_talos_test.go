package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// patchByHand gives cp1 a patch behind the engine's back, so that nothing undoes it.
func (s *schedule) patchByHand(patch string) {
	s.node("cp1").settings = "patches: [" + patch + "]"
	s.load()
	// A spec cannot hold an argument that Talos refuses.
	config := strings.ReplaceAll(string(s.rendered.Nodes[0].Files[0].Content), "refused-", "")
	_, err := s.talosctl("cp1").ApplyConfiguration(s.t.Context(), &machineapi.ApplyConfigurationRequest{
		Mode: machineapi.ApplyConfigurationRequest_NO_REBOOT, Data: []byte(config),
	})
	s.must(err)
	time.Sleep(40 * time.Second)
}

// unwellOn returns a node's components that are not healthy, each with its log.
func (s *schedule) unwellOn(node string) (unwell []plan.Component) {
	r := s.open(s.newLink("diagnose"))
	defer r.Close()
	components, err := r.distribution.Components(s.t.Context(), node)
	s.must(err)
	for _, c := range components {
		if !c.Healthy {
			keep := func(line string) { c.Log = append(c.Log, line) }
			s.must(r.distribution.Log(s.t.Context(), node, c.Name, driver.LogOptions{Tail: 1}, keep))
			unwell = append(unwell, c)
		}
	}
	return unwell
}

func TestTalosSaysWhatIsUnwell(t *testing.T) {
	const refused = "{cluster: {apiServer: {extraArgs: {refused-etcd-servers: other}}}}"
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		for _, test := range []struct {
			patch   string
			reboots bool
			// unwell is how the components begin, and log how the first one's log ends.
			unwell, log string
		}{
			{
				"{cluster: {apiServer: {extraArgs: {bogus: x}}}}", false,
				"kube-apiserver: CrashLoopBackOff, restarted 2 times, last exit code 1.",
				"Error: unknown flag: --bogus",
			},
			{"", false, "", ""},
			{
				"{machine: {kubelet: {extraArgs: {bogus: x}}}}", false,
				"kubelet: exits and is started again, last exit code 1.", `unknown flag: --bogus"`,
			},
			{
				"{cluster: {scheduler: {image: 'example.org/broken:v1.34.3'}}}", false,
				"kube-scheduler: ImagePullBackOff.", `pulling image "example.org/broken:v1.34.3"`,
			},
			{
				refused, true, "controller-runtime: k8s.ControlPlaneStaticPodController fails: Talos does not allow " +
					"the argument etcd-servers.kube-apiserver: not created.", `is not allowed"}`,
			},
			{"", false, "", ""},
			{
				"{cluster: {etcd: {extraArgs: {refused-data-dir: /var/other}}}}", true,
				"etcd: failed: Talos does not allow the argument data-dir.", `extra arg "data-dir" is not allowed`,
			},
		} {
			if s.patchByHand(test.patch); test.reboots {
				s.inject("cp1", sim.Reboot)
				time.Sleep(time.Minute)
			}
			unwell, got := s.unwellOn("cp1"), ""
			for _, c := range unwell {
				got += c.Name + ": " + c.State + "."
			}
			if !strings.HasPrefix(got, test.unwell) || !test.reboots && got != test.unwell {
				t.Fatalf("with %q: %s", test.patch, got)
			}
			if len(unwell) > 0 && (len(unwell[0].Log) != 1 || !strings.HasSuffix(unwell[0].Log[0], test.log) ||
				strings.Contains(unwell[0].Log[0], "\x1b") || strings.Contains(unwell[0].Log[0], " stderr F ")) {
				t.Errorf("with %q the log is %q", test.patch, unwell[0].Log)
			}
		}
	})
}

func TestATalosLogIsFollowedFromStartToStart(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.patchByHand("{cluster: {apiServer: {extraArgs: {bogus: x}}}}")
		r := s.open(s.newLink("follow"))
		defer r.Close()
		// The kubelet starts it again after 70 and 150 seconds.
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
		defer cancel()
		var lines []string
		err := r.distribution.Log(ctx, "cp1", "kube-apiserver", driver.LogOptions{Tail: 5, Follow: true},
			func(line string) { lines = append(lines, line) })
		want := slices.Repeat([]string{"Error: unknown flag: --bogus"}, 3)
		if !errors.Is(err, ctx.Err()) || !slices.Equal(lines, want) {
			t.Errorf("got %v after %q", err, lines)
		}
	})
}

func TestATalosChangeNamesTheComponentsThatReadIt(t *testing.T) {
	const in14 = "talos: {version: v1.14.0, contract: v1.14, secrets: secrets.yaml}\n" +
		"kubernetes: {version: v1.34.3}\ndefaults: {installDisk: /dev/vda}\n"
	for start, patch := range map[string]string{
		"":   "{cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}}",
		in14: "{apiVersion: v1alpha1, kind: KubeAPIServerConfig, extraArgs: {event-ttl: 2h}}",
	} {
		onLab(t, &simulatedTalos{start: start}, func(t *testing.T, s *schedule) {
			s.node("cp1").settings = "kubelet: {extraArgs: {max-pods: 7}}, sysctls: {vm.swappiness: '1'}, patches: [" +
				patch + ", {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: nut, environment: [A=b]}]"
			s.load()
			r := s.open(s.newLink("plan"))
			defer r.Close()
			observation, err := r.distribution.Observe(t.Context())
			s.must(err)
			proposal, err := observation.Propose(t.Context(), driver.View{Key: func(d string) string { return d }})
			s.must(err)
			at := slices.IndexFunc(proposal.Tasks, func(task driver.Task) bool { return task.Action == plan.Configure })
			task := proposal.Tasks[at]
			for component, want := range map[string]string{
				"kube-apiserver": "event-ttl", "kubelet": "max-pods", "ext-nut": "nut", "etcd": "", "ext-other": "",
			} {
				read := slices.DeleteFunc(slices.Clone(task.Changes), func(c plan.Change) bool {
					return !task.Affects(c, component)
				})
				if len(read) != min(len(want), 1) || !strings.Contains(fmt.Sprint(read), want) {
					t.Errorf("%s reads %v", component, read)
				}
			}
		})
	}
}
