package k3s

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// change replaces a host's files and restarts K3s. New files wait beside the old ones until the
// node is drained. One command then swaps them and restarts, and keeps the old ones for undo.
type change struct {
	*Driver
	seen *observed
	// peers are all nodes of the spec.
	peers  []*observed
	action plan.Action
	from   string
	// stays is the version that the node keeps, if that need not be the spec's.
	stays string
	// checksum is set if a binary is to be installed.
	checksum string
	arch     k3sconf.Arch
	// enroll, if set, decides how the node finds its cluster.
	enroll func(ctx context.Context) (enrollment, error)

	losses []plan.Loss

	// paths is what prepare staged or marked for removal, and wanted their content.
	paths  []string
	wanted host.Files
	// snapshot is the name of the one that takes a server's new minor back.
	snapshot string
	// journal is set from just before the swap.
	journal *journal
	lease   leaseWatch
	// started is the run of K3s that done has seen come up.
	started string
}

func (p *proposal) newChange(ctx context.Context, o *observed, action plan.Action, from string) *change {
	c := &change{Driver: p.Driver, seen: o, peers: p.seen, action: action, from: from}
	c.losses = append(p.lostComponents(o), p.lostByWriting(o)...)
	if o.survey.facts.Version == o.version || p.view.Offline {
		return c
	}
	var err error
	if c.arch, err = k3sconf.ArchOf(o.survey.facts.Machine); err != nil {
		p.Block(plan.Blocker{Name: "architecture", Target: o.Name, Message: err.Error(), Final: true})
		return c
	}
	c.checksum = p.checksum(ctx, o, c.arch)
	p.checkInstallDir(o)
	return c
}

func (c *change) attach(task *driver.Task) {
	task.Losses = append(task.Losses, c.losses...)
	task.Check, task.Prepare, task.Run = c.seen.check, c.prepare, c.run
	task.Done, task.Complete, task.Undo = c.done, c.complete, c.undo
}

func (o *observed) check(ctx context.Context, _ driver.Run) error {
	_, err := o.unchanged(ctx)
	return err
}

// unchanged reads the host again, and fails unless it is as the plan saw it.
func (o *observed) unchanged(ctx context.Context) (*survey, error) {
	s, err := o.read(ctx)
	if err != nil {
		return nil, err
	}
	id := func(j *journal) string { return cmp.Or(j, &journal{}).ID }
	now := identify(o.node, s, nil)
	if now.presence != o.presence || s.digest() != o.survey.digest() || id(s.open) != id(o.survey.open) {
		return nil, fmt.Errorf("K3s on %s has changed since the plan", o.Name)
	}
	return s, nil
}

func (c *change) prepare(ctx context.Context, run driver.Run) error {
	n, s := c.seen.node, c.seen.survey
	if s.config.server && !s.config.externalDatastore() && newMinor(c.from, c.seen.version) {
		c.snapshot = c.savedSnapshot(ctx)
	}
	binary := cmp.Or(s.config.binary, s.binaryTarget())
	if c.checksum != "" {
		binary = s.binaryTarget()
	}
	c.wanted = n.wantedFiles(s, binary)
	if c.enroll != nil {
		how, err := c.enroll(ctx)
		if err != nil {
			return err
		}
		c.wanted[k3sconf.EnrollmentFile] = how.file()
	}
	if own := authoritiesOf(c.cluster.K3s.Authorities); own != nil && c.action == plan.Bootstrap {
		// K3s founds a cluster on the authorities that it finds.
		maps.Copy(c.wanted, own.files(s))
	}
	c.paths = differing(s.files, c.wanted)
	for _, name := range c.paths {
		mode := fs.FileMode(0o600)
		if name == s.unit.File() {
			mode = 0o644
		}
		if content, stays := c.wanted[name]; stays {
			if err := put(ctx, n.host, staged(name), mode, content); err != nil {
				return fmt.Errorf("write %s: %w", name, err)
			}
		}
	}
	if c.checksum == "" {
		return nil
	}
	return c.stageBinary(ctx, run, binary)
}

// savedSnapshot reads the record while the API still answers. The name is only for a message, so it may stay empty.
func (c *change) savedSnapshot(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	client, err := c.Kubernetes(ctx)
	if err != nil {
		return ""
	}
	record, _ := client.Record(ctx)
	return record.Snapshot
}

func (c *change) stageBinary(ctx context.Context, run driver.Run, binary string) error {
	version := c.seen.version
	content, err := c.options.Releases.Binary(ctx, version, c.arch, c.checksum)
	if err != nil {
		return err
	}
	run.Say(fmt.Sprintf("uploading K3s %s for %s to %s", version, c.arch.Name, binary))
	c.paths, c.wanted[binary] = append(c.paths, binary), nil
	if err := put(ctx, c.seen.host, staged(binary), 0o755, content); err != nil {
		return fmt.Errorf("write %s: %w", binary, err)
	}
	facts, err := c.seen.host.Inspect(ctx, staged(binary), nil)
	if err == nil && facts.Version != version {
		return fmt.Errorf("the new binary does not run on the host as K3s %s (it says %q)", version, facts.Version)
	}
	return err
}

func (c *change) run(ctx context.Context, run driver.Run) error {
	// The drain may have taken minutes.
	s, err := c.seen.unchanged(ctx)
	if err != nil {
		return err
	}
	h := c.seen.host
	facts, err := h.Inspect(ctx, "", c.paths)
	if err != nil {
		return err
	}
	j, ops := c.swap(s, facts.Exists)
	if err := j.put(ctx, h, staged(openJournal)); err != nil {
		return fmt.Errorf("write %s: %w", openJournal, err)
	}
	run.Say("restarting " + string(s.unit))
	c.journal = j
	defer c.seen.latest.Store(nil)
	if err := h.Do(ctx, ops); !errors.Is(err, host.ErrLost) {
		return err
	}
	// The command runs on without us, if all of it arrived.
	return run.Await(ctx, min(c.cluster.Rollout.NodeTimeout, time.Minute), func(ctx context.Context) (string, error) {
		if s, err := c.seen.read(ctx); err != nil || s.open == nil || s.open.ID != j.ID || !j.sent(s.status) {
			return "the restart, after the SSH connection broke", nil
		}
		return "", nil
	})
}

// swap returns the step's journal, and the operations that carry the step out.
func (c *change) swap(s *survey, exists map[string]bool) (*journal, []host.Op) {
	j := &journal{
		Version: journalVersion, ID: rand.Text(), Action: c.action, Boot: bootOf(s.status), From: c.from,
		Config: parseConfig(c.wanted, s.unit).digest(""), Files: map[string]bool{}, Restore: s.problem() == "",
		Snapshot: c.snapshot, Due: s.lastDue(),
	}
	ops := append(s.last.forget(), removals(lastJournal)...)
	if s.open != nil && (!s.open.sent(s.status) || s.problem() != "") && !s.open.final(s) {
		// The last files that are known to work are those that the interrupted step kept.
		j.Files, j.Restore = maps.Clone(s.open.Files), s.open.Restore
	} else {
		ops = append(ops, s.open.forget()...)
	}
	var moves []host.Op
	for _, name := range c.paths {
		if _, kept := j.Files[name]; !kept {
			j.Files[name] = exists[name]
			ops = append(ops, removals(former(name))...)
		}
		if j.Files[name] && exists[name] {
			ops = append(ops, host.Op{Verb: host.Keep, Path: name, To: former(name)})
		}
		if _, stays := c.wanted[name]; stays {
			moves = append(moves, host.Op{Verb: host.Move, Path: staged(name), To: name})
		} else {
			moves = append(moves, removals(name)...)
		}
	}
	ops = append(ops, c.seen.spareTokens(j)...)
	ops = append(ops, host.Op{Verb: host.Move, Path: staged(openJournal), To: openJournal})
	return j, append(append(ops, moves...), unitOp(host.Restart, s.unit))
}

// done awaits the new process. The Node alone proves nothing: it stays Ready across a restart.
func (c *change) done(ctx context.Context) (string, error) {
	n, j := c.seen.node, c.journal
	s, status, err := n.status(ctx)
	if err != nil {
		return fmt.Sprintf("%s to answer (%v)", n.Name, err), nil
	}
	if bootOf(status) == j.Boot {
		return fmt.Sprintf("%s to restart", s.unit), nil
	}
	client, err := c.Kubernetes(ctx)
	renewed := err == nil && c.lease.renewed(ctx, client, n.kubeName, bootOf(status))
	if problem := problemOf(s.unit, s.config.server, status); problem != "" {
		return awaitedStart(problem), nil
	}
	if err != nil {
		return driver.AwaitedAPI(err), nil
	}
	if !renewed {
		return "the new kubelet to renew its Lease", nil
	}
	object, err := client.Typed.CoreV1().Nodes().Get(ctx, n.kubeName, metav1.GetOptions{})
	if err != nil {
		return driver.AwaitedAPI(err), nil
	}
	if running, wanted := object.Status.NodeInfo.KubeletVersion, cmp.Or(c.stays, c.seen.version); running != wanted {
		return fmt.Sprintf("the kubelet to report %s, not %s", wanted, running), nil
	}
	c.started = bootOf(status)
	return "", nil
}

func awaitedStart(problem string) string { return "K3s to come up (" + problem + ")" }

// complete labels the Node, which a new node has only now, and closes the journal.
func (c *change) complete(ctx context.Context, run driver.Run) error {
	if err := c.seen.labeling().Apply(ctx, run, c.seen.kubeName); err != nil {
		return err
	}
	c.retireFounder(ctx, run)
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		if err := c.closeJournal(ctx); err != nil {
			return fmt.Sprintf("%s to be written (%v)", lastJournal, err), nil
		}
		return "", nil
	})
}

// closeJournal keeps the former files, since the node may yet fail while it settles.
func (c *change) closeJournal(ctx context.Context) error {
	closed := *c.journal
	closed.Started = c.started
	if err := closed.put(ctx, c.seen.host, lastJournal); err != nil {
		return err
	}
	if err := c.seen.host.Do(ctx, removals(openJournal)); err != nil {
		return err
	}
	c.journal = &closed
	return nil
}

// leaseWatch tells a renewal by a new process from the last one by the old, without a clock:
// it notes the Lease once the old process is gone, and waits for that to change.
type leaseWatch struct {
	boot, version string
}

func (w *leaseWatch) renewed(ctx context.Context, client *kube.Client, name, boot string) bool {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	lease, err := client.Typed.CoordinationV1().Leases("kube-node-lease").Get(ctx, name, metav1.GetOptions{})
	version := ""
	if err == nil && lease.Spec.RenewTime != nil {
		version = lease.Spec.RenewTime.UTC().String()
	} else if !apierrors.IsNotFound(err) {
		return false
	}
	if w.boot != boot {
		w.boot, w.version = boot, version
	}
	return version != "" && version != w.version
}
