package k3s

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// proposal is one plan in the making.
type proposal struct {
	*observation
	driver.Proposal
	view      driver.View
	checksums map[k3sconf.Arch]string
}

// Propose implements driver.Observation.
func (ob *observation) Propose(ctx context.Context, view driver.View) (driver.Proposal, error) {
	p := &proposal{observation: ob, view: view, checksums: map[k3sconf.Arch]string{}}
	p.CertificateExpiry = ob.certificateExpiry()
	if len(view.Reboot) > 0 {
		p.proposeReboots()
		return p.Proposal, nil
	}
	p.proposeRemovals()
	for _, o := range p.present(driver.Configured) {
		p.warnOfForeignFiles(o)
		if err := p.proposeChange(ctx, o); err != nil {
			return driver.Proposal{}, err
		}
	}
	p.checkSkew()
	p.proposeEnrolments(ctx)
	err := p.protectGatewayCRDs(ctx)
	return p.Proposal, err
}

// present returns the nodes that should be in the cluster, and are in the given condition.
func (ob *observation) present(presence driver.Presence) []*observed {
	return slices.DeleteFunc(slices.Clone(ob.seen), func(o *observed) bool {
		return o.State != clusters.Present || o.presence != presence
	})
}

func (p *proposal) object(o *observed) *corev1.Node { return p.view.Nodes[o.kubeName] }

func (p *proposal) block(blockers ...plan.Blocker) { p.Blockers = append(p.Blockers, blockers...) }

func (p *proposal) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Warnings, text) {
		p.Warnings = append(p.Warnings, text)
	}
}

// taskOn starts a task. Its rank keeps agents behind servers even where they are unhealthy,
// since a kubelet must never lead its API server.
func (p *proposal) taskOn(o *observed, action plan.Action, phase driver.Phase) driver.Task {
	task := driver.Task{
		Step:  plan.Step{Action: action, Target: o.Name},
		Phase: phase, Node: o.Name, Before: o.liveDigest, After: o.wantedDigest,
	}
	if o.Role == clusters.Worker && (action == plan.Upgrade || action == plan.Enroll) {
		task.Rank = 1
	}
	return task
}

// proposeChange plans at most one task for a node that has K3s.
func (p *proposal) proposeChange(ctx context.Context, o *observed) error {
	s, wanted := o.survey, p.cluster.K3s.Version
	labels, handEdited, err := p.labelChanges(o)
	if err != nil {
		return err
	}
	if s.joined() {
		p.checkChange(o)
	}
	running := p.runningVersion(o)
	why, behindOurBack := p.pendingRestart(o)
	var task driver.Task
	switch {
	case len(o.changes) > 0 || s.facts.Version != wanted || running != wanted || why != "":
		task = p.restartTask(ctx, o, running, why)
		task.Drift = behindOurBack && len(task.Changes) == 0
	case s.open != nil:
		task = p.finishTask(o)
	case len(labels) > 0:
		task = p.taskOn(o, plan.Label, driver.Nodes)
		task.Drift = handEdited
		task.Done = func(ctx context.Context, run driver.Run) (string, error) { return p.decorate(ctx, run, o.node) }
	default:
		return nil
	}
	task.Changes = append(task.Changes, labels...)
	p.Tasks = append(p.Tasks, task)
	return nil
}

func (p *proposal) labelChanges(o *observed) (changes []plan.Change, handEdited bool, err error) {
	object, wanted := p.object(o), decorationOf(p.cluster, o.Node)
	if object == nil {
		return nil, false, nil
	}
	owned, err := ownedOn(object)
	return wanted.changesFrom(wanted.on(object, owned), p.redactor), !owned.equal(owned.on(object, owned)), err
}

func (p *proposal) checkChange(o *observed) {
	before := o.live
	if token := o.survey.clusterToken(); token != "" {
		// The datastore's token counts: after "k3s token rotate" the files are merely behind.
		before.token = token
	}
	if !slices.Contains(before.broken, k3sconf.ConfigFile) {
		p.block(configBlockers(o.Name, before, o.wanted)...)
	}
	p.block(versionBlockers(o.Name, p.runningVersion(o), p.cluster.K3s.Version)...)
}

// runningVersion is the version of the process, which the file on disk may be ahead of.
func (p *proposal) runningVersion(o *observed) string {
	s := o.survey
	if s.open != nil {
		// The Node may lag, so the journal decides. A version that never came up is no reason
		// to refuse the way back.
		if s.open.sent(s.status) && (s.facts.Version == p.cluster.K3s.Version || s.problem() == "") || s.open.From == "" {
			return s.facts.Version
		}
		return s.open.From
	}
	if object := p.object(o); object != nil && object.Status.NodeInfo.KubeletVersion != "" {
		return object.Status.NodeInfo.KubeletVersion
	}
	return s.facts.Version
}

// pendingRestart says why K3s does not run on the files that it has, or "".
func (p *proposal) pendingRestart(o *observed) (why string, behindOurBack bool) {
	s := o.survey
	const changed = "its files changed after it started"
	switch {
	case s.open != nil && (!s.open.sent(s.status) || s.stopped()):
		return "an interrupted run replaced its files", false
	case s.open != nil:
		return "", false
	case s.stopped():
		return "it is stopped", true
	case s.problem() != "":
		return "", false
	case s.last != nil && s.last.Started == bootOf(s.status):
		if s.last.Config != s.config.digest("") {
			return changed, true
		}
	case p.object(o) != nil:
		var words []string
		if json.Unmarshal([]byte(p.object(o).Annotations[argsAnnotation]), &words) != nil {
			return "", false
		}
		started := k3sconf.Settings{}
		started.MergeArgs(words)
		if !maps.EqualFunc(comparableArgs(started), comparableArgs(s.config.args), slices.Equal) {
			return changed, true
		}
	}
	return "", false
}

func (p *proposal) restartTask(ctx context.Context, o *observed, running, why string) driver.Task {
	s, wanted := o.survey, p.cluster.K3s.Version
	task := p.taskOn(o, plan.Configure, driver.Nodes)
	switch {
	case s.open != nil && s.open.enrols() && !s.joined():
		task = p.taskOn(o, s.open.Action, p.enrolmentPhase(s.open))
		task.Summary = "start K3s again, since it has not joined yet"
	case running != wanted && running != "":
		task = p.taskOn(o, plan.Upgrade, driver.Nodes)
		describeUpgrade(&task.Step, running, wanted, o.wanted)
		task.Changes = versionChange(running, wanted)
		p.warnOfUpgrade(o, running)
	case s.facts.Version != wanted:
		task.Changes = versionChange(s.facts.Version, wanted)
	case len(o.changes) == 0:
		task.Action, task.Summary = plan.Restart, "restart K3s, since "+why
	}
	task.Changes = append(task.Changes, o.changes...)
	task.Restart, task.Disrupts = true, task.Action != plan.Enroll && task.Action != plan.Bootstrap
	// Pods on a node that is down cannot stop, so its drain would never end.
	task.Drain = task.Drain && s.problem() == ""
	p.newChange(ctx, o, task.Action, running).attach(&task)
	return task
}

// finishTask sees a step through whose restart a killed run had already sent.
func (p *proposal) finishTask(o *observed) driver.Task {
	open := o.survey.open
	task := p.taskOn(o, plan.Finish, driver.Nodes)
	task.Rank, task.Summary = -1, "see an interrupted "+string(open.Action)+" through"
	if open.enrols() {
		task.Phase = p.enrolmentPhase(open)
	}
	if open.Action == plan.Bootstrap && p.view.Kube == nil {
		// Without the API there is no Lease, and the add-ons must know that the cluster is new.
		task.Action = plan.Bootstrap
	}
	c := &change{Driver: p.Driver, seen: o, journal: open}
	task.Done, task.Undo = c.done, c.undo
	return task
}

func (p *proposal) warnOfUpgrade(o *observed, running string) {
	if !o.wanted.server {
		return
	}
	if o.wanted.externalDatastore() {
		p.warn("the datastore is external, so no snapshot is taken: back it up before the upgrade")
	}
	from, err := version.Parse(running)
	bridge := version.MustParse("v1.33.7+k3s3")
	if err == nil && o.survey.hasEtcd() && from.Compare(bridge) < 0 && version.MustParse(p.cluster.K3s.Version).Minor > bridge.Minor {
		p.warn("K3s v1.34 brings etcd 3.6, which should follow etcd 3.5.26: upgrade to %s or later first", bridge)
	}
}

// checkSkew refuses to move past a server that this plan cannot move.
func (p *proposal) checkSkew() {
	wanted := version.MustParse(p.cluster.K3s.Version)
	for _, name := range slices.Sorted(maps.Keys(p.view.Nodes)) {
		object := p.view.Nodes[name]
		moves := slices.ContainsFunc(p.seen, func(o *observed) bool { return o.kubeName == name && o.State != clusters.Paused })
		running, err := version.Parse(object.Status.NodeInfo.KubeletVersion)
		upgrades := slices.ContainsFunc(p.Tasks, func(t driver.Task) bool { return t.Action == plan.Upgrade })
		if upgrades && !moves && err == nil && object.Labels[controlPlaneLabel] == "true" && running.CompareMinor(wanted) < 0 {
			p.block(plan.Blocker{
				Name:    "version-step",
				Message: fmt.Sprintf("the server %s stays on %s, and no kubelet may lead an API server", name, running),
				Hint:    "give it state: present, or remove it with state: absent",
			})
		}
	}
}

func (p *proposal) warnOfForeignFiles(o *observed) {
	s := o.survey
	for _, name := range s.foreign() {
		keys := k3sconf.Settings{}
		if !strings.HasPrefix(name, k3sconf.DropInDir) || keys.Merge(s.files[name]) != nil || len(keys) == 0 {
			p.warn("%s has %s, which is not ours and is left alone", o.Name, name)
			continue
		}
		names := slices.Sorted(maps.Keys(keys))
		text := fmt.Sprintf("%s has %s, which is not ours and is left alone; it sets %s", o.Name, name, strings.Join(names, ", "))
		overridden := slices.DeleteFunc(names, func(key string) bool {
			return !slices.ContainsFunc(o.spec.settings[key], func(item string) bool { return !slices.Contains(o.wanted.settings[key], item) })
		})
		if len(overridden) > 0 {
			text += ", and overrides the spec's " + strings.Join(overridden, ", ")
		}
		p.warn("%s", text)
	}
}

// checksum returns the digest of the binary for an architecture, or adds a blocker.
func (p *proposal) checksum(ctx context.Context, arch k3sconf.Arch) string {
	if sum, asked := p.checksums[arch]; asked {
		return sum
	}
	wanted := p.cluster.K3s.Version
	sum, locked, err := p.options.Releases.Checksum(ctx, wanted, arch)
	p.checksums[arch] = sum
	switch {
	case errors.Is(err, download.ErrMismatch):
		p.block(plan.Blocker{
			Name: "checksum", Final: true,
			Message: fmt.Sprintf("the checksums of K3s %s are not the locked ones: %v", wanted, err),
			Hint:    "find out why the release changed before you run gitopsctl lock again",
		})
	case err != nil:
		p.block(plan.Blocker{
			Name: "download", Final: true,
			Message: fmt.Sprintf("the checksums of K3s %s cannot be read: %v", wanted, err),
			Hint:    "check k3s.version, the mirrors and the proxy",
		})
	case !locked:
		p.warn("K3s %s is not in gitopsctl.lock, so its binary is checked against the release's own checksums only; run gitopsctl lock", wanted)
	}
	p.Inputs = append(p.Inputs, sum)
	return sum
}

func (ob *observation) certificateExpiry() map[string]time.Time {
	for _, o := range ob.seen {
		if block, _ := pem.Decode([]byte(o.ca())); block != nil {
			if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
				return map[string]time.Time{"kubernetes": certificate.NotAfter}
			}
		}
	}
	return nil
}
