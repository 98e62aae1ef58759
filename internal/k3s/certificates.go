package k3s

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	day = 24 * time.Hour
	// lastDays are those in which a start renews a certificate. Every release of K3s does that in the last 90, and one
	// is left for a difference of the clocks.
	lastDays = 89 * day
)

// The leaf certificates that K3s renews, in its data folder. Any other there may be an older release's, and unused.
var (
	serverLeaves = []string{
		"server/tls/client-admin.crt", "server/tls/client-auth-proxy.crt", "server/tls/client-controller.crt",
		"server/tls/client-k3s-cloud-controller.crt", "server/tls/client-kube-apiserver.crt",
		"server/tls/client-scheduler.crt", "server/tls/client-supervisor.crt", "server/tls/serving-kube-apiserver.crt",
		"server/tls/etcd/client.crt", "server/tls/etcd/peer-server-client.crt", "server/tls/etcd/server-client.crt",
		"server/tls/kube-controller-manager/kube-controller-manager.crt",
		"server/tls/kube-scheduler/kube-scheduler.crt",
	}
	agentLeaves = []string{
		"agent/client-k3s-controller.crt", "agent/client-kube-proxy.crt", "agent/client-kubelet.crt",
		"agent/serving-kubelet.crt",
	}
)

// expiryOf is the end of the first certificate in a file, or zero. Its authorities follow it there.
func expiryOf(text []byte) time.Time {
	if certificate := certificateOf(string(text)); certificate != nil {
		return certificate.NotAfter
	}
	return time.Time{}
}

func (ob *observation) certificateExpiry() map[string]time.Time {
	for _, o := range ob.seen {
		if end := expiryOf([]byte(o.ca())); !end.IsZero() {
			return map[string]time.Time{"kubernetes": end}
		}
	}
	return nil
}

// leaf is a certificate on a host. The zero value is none, and never ends.
type leaf struct {
	file string
	end  time.Time
}

func (l leaf) endsWithin(d time.Duration) bool { return l.file != "" && time.Until(l.end) < d }

func (l leaf) expired() bool { return l.endsWithin(0) }

// fate words the end, for a sentence about "its certificates".
func (l leaf) fate() string {
	if l.expired() {
		return "expired on " + l.end.UTC().Format(time.DateOnly)
	}
	return "expire on " + l.end.UTC().Format(time.DateOnly)
}

// earliest returns the leaf that ends first, of those that end after a time.
func (s *survey) earliest(names []string, after time.Time) (first leaf) {
	for _, name := range names {
		if end := expiryOf(s.files[s.data(name)]); end.After(after) && (first.file == "" || end.Before(first.end)) {
			first = leaf{s.data(name), end}
		}
	}
	return first
}

func (s *survey) leaves() []string {
	if s.config.server {
		return slices.Concat(serverLeaves, agentLeaves)
	}
	return agentLeaves
}

func (s *survey) earliestLeaf() leaf { return s.earliest(s.leaves(), time.Time{}) }

// lastDue is the latest end among the certificates that a start would now renew, or zero.
func (s *survey) lastDue() (end time.Time) {
	for next := s.earliestLeaf(); next.endsWithin(lastDays); next = s.earliest(s.leaves(), end) {
		end = next.end
	}
	return end
}

// renewalWindow is how long before their end a node's certificates are renewed.
func (p *proposal) renewalWindow() time.Duration {
	window := lastDays
	// Where the servers sign for a short time, a new certificate must not be due at once.
	for _, o := range servers(p.present(driver.Configured)) {
		variables := serviceOf(o.survey.files, o.survey.unit).Env
		if days, err := strconv.Atoi(variables["CATTLE_NEW_SIGNED_CERT_EXPIRATION_DAYS"]); err == nil && days > 0 {
			window = min(window, time.Duration(min(days, 365))*day/3)
		}
	}
	return window
}

// dueLeaf returns the certificate that a restart should now renew, if there is one. One that has outlasted a restart
// of ours in its last days is left to a person, or the node would restart for ever.
func (p *proposal) dueLeaf(o *observed) (_ leaf, due bool) {
	s := o.survey
	if s.restarts {
		return leaf{}, false
	}
	first := s.earliestLeaf()
	if s.last != nil && first.file != "" && !first.end.After(s.last.Due) {
		p.Warn(`a restart has not renewed %s on %s; stop K3s there, run "k3s certificate rotate", and start it`,
			first.file, o.Name)
		first = s.earliest(s.leaves(), s.last.Due)
	}
	return first, first.endsWithin(lastDays) && first.endsWithin(p.renewalWindow()) && s.status.State == "active"
}

// renewalTask restarts K3s on the files that it has, whoever wrote them.
func (p *proposal) renewalTask(o *observed, due leaf) driver.Task {
	task := p.taskOn(o, plan.Restart)
	task.Restart, task.Summary = true, "restart K3s to renew its certificates, which "+due.fate()
	c := &change{Driver: p.Driver, seen: o, peers: p.seen, action: plan.Restart, from: p.runningVersion(o)}
	c.attach(&task)
	c.wanted, task.Prepare = o.survey.files, nil
	return task
}

// lapsed returns a certificate that K3s runs on although it has expired, if that has put the node out of service.
func (s *survey) lapsed() (_ leaf, found bool) {
	first := s.ownLeaf()
	return first, first.expired() && s.status.State == "active" && !s.status.Ready
}

// ownLeaf leaves out what a server gets only once etcd has its quorum back.
func (s *survey) ownLeaf() leaf {
	if s.config.server {
		return s.earliest(serverLeaves, time.Time{})
	}
	return s.earliestLeaf()
}

// proposeRevival plans plain restarts, and nothing else, if expired certificates have taken the API or the majority
// of its servers. It reports whether they have.
func (p *proposal) proposeRevival() bool {
	lapsed := slices.DeleteFunc(p.present(driver.Configured), func(o *observed) bool {
		_, found := o.survey.lapsed()
		return !found
	})
	all := slices.DeleteFunc(servers(p.seen), func(o *observed) bool {
		return o.presence == driver.Blank || o.presence != driver.Configured && o.State == clusters.Absent
	})
	ready := slices.DeleteFunc(slices.Clone(all), func(o *observed) bool {
		return o.presence != driver.Configured || o.survey.problem() != ""
	})
	down := servers(lapsed)
	if len(down) == 0 || p.view.Kube != nil && 2*len(ready) > len(all) {
		return false
	}
	p.Rescue, p.Inputs = true, append(p.Inputs, "rescue")
	p.Warn("certificates have expired, so this plan only renews them; plan again afterwards for any other change")
	for _, o := range lapsed {
		// A server with new certificates cannot connect to peers with expired ones, so only the last gets ready.
		p.Add(p.revivalTask(o, !o.server() || o == down[len(down)-1]))
	}
	return true
}

func (p *proposal) revivalTask(o *observed, getsReady bool) driver.Task {
	s, task := o.survey, p.taskOn(o, plan.Restart)
	task.Restart, task.After = true, task.Before
	task.Summary = "restart K3s to renew its certificates, which " + s.ownLeaf().fate()
	task.NeedsPerson = "with expired certificates, neither the Lease nor a pause can guard the restarts"
	if !o.server() {
		task.Rank = 1
	}
	task.Check = func(ctx context.Context, _ driver.Run) error {
		now, err := o.unchanged(ctx)
		if err == nil && bootOf(now.status) != bootOf(s.status) {
			return fmt.Errorf("K3s on %s has restarted since the plan", o.Name)
		}
		return err
	}
	task.Run = func(ctx context.Context, _ driver.Run) error { return o.send(ctx, unitOp(host.Restart, s.unit)) }
	task.Done = func(ctx context.Context) (string, error) {
		switch now, err := o.read(ctx); {
		case err != nil:
			return fmt.Sprintf("%s to answer (%v)", o.Name, err), nil
		case bootOf(now.status) == bootOf(s.status) || now.ownLeaf().expired():
			return "K3s to renew its certificates", nil
		case getsReady && now.problem() != "":
			return awaitedStart(now.problem()), nil
		}
		return "", nil
	}
	return task
}
