package reconcile

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// link is one run's way to the machines and to the API. Faults strike at its writes, which it counts.
type link struct {
	*simulation
	name string
	// before and after say what happens around a write, by its number. after may lose the reply.
	before map[int]func()
	after  map[int]func() (lost bool)
	// atDrain happens when the run first looks for pods to evict from a node that it has cordoned.
	atDrain func(node string)
	// atWrite, if set, sees each write that is no dry run of the API's, before any fault strikes at it.
	atWrite func(toMachine bool)

	mu     sync.Mutex
	writes int
	cancel context.CancelFunc
	// dead is a process that is gone: not even its cleanup gets out.
	dead bool
	// apiBack is when a partition from the API ends.
	apiBack            time.Time
	cordoned, draining string
	clients            map[*kube.Client]*apiClient
}

var (
	errNoRoute = status.Error(codes.Unavailable, "connection refused")
	errNoAPI   = &url.Error{Op: "Get", URL: "https://127.0.0.10:6443", Err: syscall.ECONNREFUSED}
)

func (s *simulation) newLink(name string) *link {
	return &link{simulation: s, name: name, before: map[int]func(){}, after: map[int]func() bool{}}
}

func (l *link) start(cancel context.CancelFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel = cancel
}

// end reports whether the run was still alive.
func (l *link) end() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	alive := !l.dead
	l.dead = true
	l.cancel()
	return alive
}

func (l *link) kill() {
	if l.end() {
		l.note(sim.EventFault, "kill")
	}
}

// inProbe reports whether the caller is under Run.Await. The fakes pass no context on, so only the stack tells.
func inProbe() bool {
	await := runtime.FuncForPC(reflect.ValueOf((*stepRun).Await).Pointer()).Name()
	var callers [64]uintptr
	for frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])]); ; {
		if frame, more := frames.Next(); frame.Function == await || !more {
			return frame.Function == await
		}
	}
}

func (l *link) pass(write bool, send func() error) error {
	if write && inProbe() {
		l.note(eventProbeWrote, l.name)
	}
	l.mu.Lock()
	number := -1
	if write && !l.dead {
		l.writes++
		number = l.writes
	}
	l.mu.Unlock()
	if strike := l.before[number]; strike != nil {
		strike()
	}
	l.mu.Lock()
	dead := l.dead
	l.mu.Unlock()
	if dead {
		return errNoRoute
	}
	err := send()
	if strike := l.after[number]; strike != nil && strike() {
		return errNoRoute
	}
	return err
}

func (l *link) announce(toMachine bool) {
	l.mu.Lock()
	alive := !l.dead
	l.mu.Unlock()
	if alive && l.atWrite != nil {
		l.atWrite(toMachine)
	}
}

// toMachine carries a call to a machine, with the delay that lets runs interleave.
func (l *link) toMachine(write bool, send func() error) error {
	if write {
		time.Sleep(20 * time.Millisecond)
		l.announce(true)
	}
	return l.pass(write, send)
}

// toAPI does not count the Lease's renewals or the history's writes, which would otherwise draw most of the faults.
func (l *link) toAPI(action clienttesting.Action, send func() error) error {
	l.mu.Lock()
	cut := time.Now().Before(l.apiBack)
	if update, isUpdate := action.(clienttesting.UpdateAction); isUpdate {
		if node, isNode := update.GetObject().(*corev1.Node); isNode && node.Spec.Unschedulable {
			if mark, _, _ := kube.MarkOf(node); mark.Cordoned {
				l.cordoned = node.Name
			}
		}
	}
	if list, isList := action.(clienttesting.ListAction); isList && action.GetResource().Resource == "pods" {
		if node, _ := list.GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName"); node == l.cordoned {
			l.draining = node
		}
	}
	var strike func(string)
	drained := l.draining
	if drained != "" && !l.dead {
		strike, l.atDrain = l.atDrain, nil
	}
	l.mu.Unlock()
	if cut || len(l.cluster.Serving()) == 0 {
		return errNoAPI
	}
	if strike != nil {
		strike(drained)
	}
	reads := action.GetVerb() == "get" || action.GetVerb() == "list"
	writes := !reads && action.GetResource().Resource != "leases" && !writesHistory(action)
	patch, _ := action.(clienttesting.PatchActionImpl)
	if writes && len(patch.PatchOptions.DryRun) == 0 {
		l.announce(false)
	}
	err := l.pass(writes, send)
	if errors.Is(err, errNoRoute) {
		return errNoAPI
	}
	return err
}

func writesHistory(action clienttesting.Action) bool {
	name := ""
	switch action := action.(type) {
	case clienttesting.CreateAction:
		name = action.GetObject().(metav1.Object).GetName()
	case clienttesting.DeleteAction:
		name = action.GetName()
	}
	return strings.HasPrefix(name, kube.RunPrefix)
}

// fault arranges for something to go wrong in a run. Whatever it starts beside the run goes in the group.
type fault = func(*link, *sync.WaitGroup)

func (s *schedule) rolloutFaults() []fault {
	return []fault{
		s.killAtWrite, s.killAtWrite, s.killInTime, s.loseReplies, s.loseLease, s.cutOffAPI,
		s.applyBeside, s.hangMachine, s.rollBackMachine, s.loseControlPlane, s.loseControlPlaneInDrain,
	}
}

// faultyRound is one apply with one or two faults, and sometimes another apply beside it.
func (s *schedule) faultyRound() { s.roundWith(s.apply, s.rolloutFaults()...) }

func (s *schedule) roundWith(run func(*link) error, faults ...fault) {
	s.rounds++
	l := s.newLink(fmt.Sprint("run", s.rounds))
	var others sync.WaitGroup
	for range 1 + s.random.IntN(2) {
		faults[s.random.IntN(len(faults))](l, &others)
	}
	_ = run(l)
	others.Wait()
	time.Sleep(s.within(5 * time.Second))
}

// someWrite picks a write of the run, about five to a step. A later round has less left to do.
func (s *schedule) someWrite() int {
	return 1 + s.random.IntN(2+5*len(s.reference.Steps)/s.rounds)
}

func (s *schedule) within(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit)))
}

func (s *schedule) someMachine() string {
	return s.spec.Nodes[s.random.IntN(len(s.spec.Nodes))].Name
}

func (s *schedule) killAtWrite(l *link, _ *sync.WaitGroup) {
	if number := s.someWrite(); s.random.IntN(2) == 0 {
		l.before[number] = l.kill
	} else {
		l.after[number] = func() bool { l.kill(); return true }
	}
}

// killInTime strikes in a wait.
func (s *schedule) killInTime(l *link, _ *sync.WaitGroup) {
	delay := s.within(3 * time.Second)
	l.before[s.someWrite()] = func() { time.AfterFunc(delay, l.kill) }
}

func (s *schedule) loseReplies(l *link, _ *sync.WaitGroup) {
	for range 3 {
		l.after[s.someWrite()] = func() bool {
			s.note(sim.EventFault, "lost reply")
			return true
		}
	}
}

// loseLease hands the Lease to a holder that then goes silent.
func (s *schedule) loseLease(l *link, _ *sync.WaitGroup) {
	l.before[s.someWrite()] = func() {
		leases := s.cluster.Kube.Typed.CoordinationV1().Leases(kube.Namespace)
		list, err := leases.List(context.Background(), metav1.ListOptions{})
		if err != nil || len(list.Items) == 0 {
			return
		}
		lease := list.Items[0]
		lease.Spec.HolderIdentity, lease.ResourceVersion = new("somebody else"), ""
		if _, err := leases.Update(context.Background(), &lease, metav1.UpdateOptions{}); err == nil {
			s.note(sim.EventFault, "lost Lease")
		}
	}
}

func (s *schedule) cutOffAPI(l *link, _ *sync.WaitGroup) {
	length := s.within(30 * time.Second)
	l.before[s.someWrite()] = func() {
		s.note(sim.EventFault, "API outage")
		l.mu.Lock()
		defer l.mu.Unlock()
		l.apiBack = time.Now().Add(length)
	}
}

func (s *schedule) applyBeside(l *link, others *sync.WaitGroup) {
	delay := s.within(5*time.Second) * time.Duration(s.random.IntN(2))
	others.Go(func() {
		time.Sleep(delay)
		s.note(sim.EventFault, "second apply")
		_ = s.apply(s.newLink(l.name + "b"))
	})
}

func (s *schedule) hangMachine(*link, *sync.WaitGroup) {
	s.inject(s.someMachine(), sim.Hang)
}

// rebootAmong reboots a machine of that role, or of any for "", at one of the run's writes.
func (s *schedule) rebootAmong(role clusters.Role) fault {
	return func(l *link, _ *sync.WaitGroup) {
		names := s.names(role)
		victim := names[s.random.IntN(len(names))]
		l.before[s.someWrite()] = func() { s.inject(victim, sim.Reboot) }
	}
}

// rollBackMachine fails an upgrade. K3s has no rollback of its own: the driver undoes a start that hangs.
func (s *schedule) rollBackMachine(*link, *sync.WaitGroup) {
	fault := sim.RollBack
	if s.spec.K3s != nil {
		fault = sim.Hang
	}
	s.inject(s.someMachine(), fault)
}

// spareControlPlane returns a member that etcd can lose, other than the given one, or "".
func (s *schedule) spareControlPlane(pick int, not string) string {
	members := s.cluster.Etcd().Members
	if len(members) < 3 || slices.ContainsFunc(members, func(m sim.Member) bool { return !m.Up || m.Learner }) {
		return ""
	}
	members = slices.DeleteFunc(members, func(m sim.Member) bool {
		return m.Node == not || s.node(m.Node).state != clusters.Present
	})
	return members[pick%len(members)].Node
}

// loseControlPlane is a dead machine that a person has paused: only the quorum gate then counts it.
// It strikes before the first apply only, when no request can still be under way.
func (s *schedule) loseControlPlane(*link, *sync.WaitGroup) {
	if victim := s.spareControlPlane(s.random.IntN(6), ""); victim != "" && s.events.All().Count("apply") == 0 {
		s.inject(victim, sim.PowerOff)
		s.node(victim).state = clusters.Paused
		s.load()
	}
}

// loseControlPlaneInDrain strikes after the gates have passed, and before the node goes down.
func (s *schedule) loseControlPlaneInDrain(l *link, _ *sync.WaitGroup) {
	pick := s.random.IntN(6)
	l.atDrain = func(drained string) {
		if victim := s.spareControlPlane(pick, drained); victim != "" {
			s.inject(victim, sim.PowerOff)
		}
	}
}
