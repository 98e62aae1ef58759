package reconcile

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// logsOf returns all that Logs tells, with a line for each thing.
func (s *schedule) logsOf(ctx context.Context, request LogRequest) (told string, _ error) {
	r := s.open(s.newLink("logs"))
	defer r.Close()
	request.Found = func(components []Component) {
		for _, c := range components {
			told += fmt.Sprintf("%s (%t) %s\n", c.Name, c.Healthy, c.State)
		}
	}
	request.Line = func(service, text string) { told += service + ": " + text + "\n" }
	request.Warn = func(message string) { told += "warning: " + message + "\n" }
	err := r.Logs(ctx, request)
	return told, err
}

func (s *schedule) wantLogs(request LogRequest, texts ...string) string {
	s.t.Helper()
	told, err := s.logsOf(s.t.Context(), request)
	for _, text := range texts {
		if !strings.Contains(fmt.Sprint(told, err), text) {
			s.t.Errorf("want %q, got %v after\n%s", text, err, told)
		}
	}
	return told
}

func (s *schedule) breakKubeletByHand(node, argument string) {
	s.must(s.k3sHost(node).Disk.Write(k3sconf.DropInDir+"hand.yaml", []byte("kubelet-arg+: "+argument), 0o600))
	s.must(s.k3sHost(node).Command("systemctl restart k3s-agent"))
	time.Sleep(10 * time.Second)
}

func TestK3sSaysWhatIsUnwell(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		if told := s.wantLogs(LogRequest{Node: "worker1", Tail: 5}); told != "k3s (true) running\n" {
			t.Errorf("of a healthy node:\n%s", told)
		}
		s.breakKubeletByHand("worker1", "bogus=1")
		// Whether the next start is under way or not, the log ends with the one that failed.
		for range 6 {
			time.Sleep(400 * time.Millisecond)
			s.wantLogs(LogRequest{Node: "worker1", Tail: 2}, "k3s (false) exits and is started again, restarted ",
				": its kubelet exits\nk3s: time=", `unknown flag: --bogus"`+"\nk3s: k3s-agent.service: Main process")
		}
		s.wantLogs(LogRequest{Node: "worker1", Service: "kubelet", Tail: -1},
			"kubelet runs inside k3s", "up and running")
		s.wantLogs(LogRequest{Node: "worker1", Service: "kublet"}, `no service "kublet"; it has k3s, `)
		s.wantLogs(LogRequest{Node: "worker9"}, "the nodes are cp1, cp2, cp3, worker1, worker2")

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		told, err := s.logsOf(ctx, LogRequest{Node: "worker1", Follow: true})
		if err != nil || strings.Count(told, "Main process exited") != 4 {
			t.Errorf("following gives %v after\n%s", err, told)
		}
	})
}

func TestLogsAreNotReadFromAnotherMachine(t *testing.T) {
	for _, distribution := range []simulatedDistribution{&simulatedTalos{}, &simulatedK3s{}} {
		onLab(t, distribution, func(t *testing.T, s *schedule) {
			one, other := s.node("worker1"), s.node("worker2")
			one.address, other.address = other.address, one.address
			one.machine, other.machine = other.machine, one.machine
			s.load()
			for _, service := range []string{"", "kubelet"} {
				told := s.wantLogs(LogRequest{Node: "worker1", Service: service, Tail: 5}, "is not worker1: ")
				if strings.Contains(told, "kubelet: ") {
					t.Errorf("%s shows\n%s", distribution.name(), told)
				}
			}
		})
	}
}

// pastTrees is a history whose commits are named by how far they are behind its head.
type pastTrees struct {
	History
	trees []fs.FS
}

func (pastTrees) Head() (string, time.Time)         { return "~", time.Time{} }
func (p pastTrees) Tree(hash string) (fs.FS, error) { return p.trees[len(hash)-1], nil }

func (p pastTrees) Parents(hash string) []string {
	if len(hash) == len(p.trees) {
		return nil
	}
	return []string{hash + "~"}
}

func TestLogsMaskARetiredSecretEvenWithoutTheAPI(t *testing.T) {
	const secret = "bogus-retired-value"
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.files = map[string]string{"vars.yaml": "word: " + secret}
		s.commitLayer("secretVars: vars.yaml\ndefaults: {kubelet: {extraArgs: {max-pods: 9}}}")
		s.must(s.apply(s.newLink("with")))
		history := pastTrees{trees: []fs.FS{nil, nil, s.tree()}}
		s.files["vars.yaml"] = "word: another-value"
		s.load()
		history.trees[0], history.trees[1] = s.tree(), s.tree()
		s.breakKubeletByHand("worker1", "max-pods="+secret)

		const masked = `invalid argument "[redacted]" for "--max-pods"`
		told := s.wantLogs(LogRequest{Node: "worker1", Tail: 5}, masked)
		for _, name := range []string{"cp1", "cp2", "cp3"} {
			s.inject(name, sim.PowerOff)
		}
		told += s.wantLogs(LogRequest{Node: "worker1", Tail: 5, History: history}, masked,
			"warning: the Kubernetes API")
		if strings.Contains(told, secret) || strings.Count(told, "warning") != 1 {
			t.Errorf("got\n%s", told)
		}
	})
}

func TestK3sIsUnwellBetweenTwoCrashes(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.k3sHost("worker1").ExitAfter(5*time.Second, "kubelet exited: too late")
		s.must(s.k3sHost("worker1").Command("systemctl restart k3s-agent"))
		time.Sleep(time.Minute)
		for range 10 {
			time.Sleep(time.Second)
			s.wantLogs(LogRequest{Node: "worker1", Tail: 2}, "k3s (false) exits and is started again", "too late")
		}
		s.k3sHost("worker1").ExitAfter(0, "")
		time.Sleep(2 * time.Minute)
		s.wantLogs(LogRequest{Node: "worker1"}, "k3s (true) running")
	})
}
