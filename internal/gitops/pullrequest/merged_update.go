package pullrequest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// update brings one record to one merged pull request.
type update struct {
	*Service
	merged *mergedChange
	record runner.Record
	// history reads the cluster's runs, newest first.
	history func() []plan.Run

	ledger *ledger
	entry  entry
	room   int
	// showsPlan is true once the record's plan is in the comment.
	showsPlan bool
}

func (u *update) write(ctx context.Context) error {
	pr := u.merged.pr
	t, err := u.readThread(ctx, pr.Number)
	if err != nil {
		return err
	}
	l := readLedger(t, pr)
	if errors.Is(u.record.Err, errRemoved) && !l.hasEntry(u.record.Cluster) {
		return nil
	}
	u.ledger, u.entry, u.room = l, l.entry(u.record.Cluster), t.room()
	first := l.subject != mergedSubject && l.Check == ""
	if first {
		if err := u.listClusters(ctx); err != nil {
			return err
		}
	}
	before := l.note()
	u.revise(ctx)
	u.closeFailure()
	l.setEntry(u.entry)
	changed := l.note() != before
	if first && l.subject != "" && !changed {
		// A comment of the first release that is still right stays as it is.
		return nil
	}
	// The check comes first, so that the comment never notes one that was not set.
	state, verdict := checkOf(l.outcomes())
	if check := digest(string(state), verdict); l.Check != check {
		var names []string
		for _, e := range l.Entries {
			names = append(names, e.Cluster)
		}
		if err := u.sendStatus(ctx, checked{pr.MergeCommit, pr.Branch}, verbApply, state, verdict, names); err != nil {
			check = "refused"
			u.host.Log.Warn("cannot set a commit status", "commit", pr.MergeCommit, "error", err)
		}
		l.Check = check
	}
	if l.hasLogs() && !u.isPrivate(ctx) {
		l.dropLogs()
	}
	text, note := l.comment(pr, u.room)
	if err := t.say(ctx, cmp.Or(l.subject, mergedSubject), note, text); err != nil {
		return err
	}
	u.merged.over = u.entry.final() && (u.entry.FailedAt == "" || u.entry.PastAt != "") && l.Check != "refused"
	if !u.showsPlan || !l.hasPart(u.entry.Cluster, u.entry.planKind()) {
		return nil
	}
	return u.rememberPlan(t, changed)
}

// listClusters gives a line to each cluster that the pull request changes, and that is still there to be run.
func (u *update) listClusters(ctx context.Context) error {
	before, after, err := u.ownCommits(ctx, u.merged.pr)
	if err != nil {
		return err
	}
	names, err := u.affectedBetween(before, after)
	if err != nil {
		return err
	}
	tree, err := u.host.Repo.Tree(u.record.Commit.Hash)
	if err != nil {
		return err
	}
	for _, name := range names {
		if clusters.Exists(tree, name) {
			u.ledger.setEntry(u.ledger.entry(name))
		}
	}
	return nil
}

// revise changes a line only until its change is applied or reverted. After that it only gains the revert.
func (u *update) revise(ctx context.Context) {
	e, m := &u.entry, u.merged
	if e.RevertedBy != "" {
		u.foldOvertaken(ctx)
		return
	}
	if sameRun := u.record.RolledOut() && u.record.Started.Equal(e.Seen); !e.settled() && !sameRun {
		u.catchUp(ctx)
	}
	switch {
	case e.settled() || m.revertedBy != "":
	case errors.Is(u.record.Err, errRemoved):
		if e.Advice = (nextMove{}); !e.faulty() {
			u.set(outcome{Standing: standingWaiting, Commit: u.record.Commit.Hash, Why: errRemoved.Error()})
		}
	default:
		u.fold(ctx, u.record)
		u.advise(ctx)
	}
	if e.RevertedBy = m.revertedBy; e.RevertedBy != "" && !e.settled() {
		e.ChangedBy = ""
		if e.Standing == standingApplying {
			e.Standing, e.Why = standingInterrupted, ""
		}
	}
	if e.final() {
		e.Advice = nextMove{}
	}
}

// foldOvertaken takes in the end of a rollout that was under way when its revert was reported, as by another CI job.
func (u *update) foldOvertaken(ctx context.Context) {
	e, r := &u.entry, u.record
	revert, ended := e.RevertedBy, r.RolledOut() && r.Ending != runner.Running
	if !ended || e.settled() || e.PastAt != "" || r.Started.Before(e.Seen) || u.includes(r.Commit.Hash, revert) {
		return
	}
	u.fold(ctx, r)
	e.RevertedBy, e.Advice = revert, nextMove{}
}

// closeFailure says how the cluster came out of a failure that is over, and takes back the advice of its reports.
func (u *update) closeFailure() {
	e, r := &u.entry, u.record
	if e.FailedAt == "" || e.PastAt != "" || !e.final() {
		return
	}
	done := r.Ending == runner.Done
	if done {
		// A step on a node is done only once that is healthy.
		e.PastAt, e.LeftSick = r.Commit.Hash, slices.ContainsFunc(r.Plan.Nodes, func(n plan.Node) bool {
			mended := slices.ContainsFunc(r.Steps, func(s plan.RunStep) bool { return s.Target == n.Name })
			return !n.Healthy && !mended && n.State != string(clusters.Absent)
		})
	}
	// Until the revert has run, a node may still need what the report says.
	e.Advice = nextMove{Reverting: !done && !e.settled() && !errors.Is(r.Err, errRemoved)}
	if !e.Advice.Reverting {
		u.ledger.dropAdvice(e.Cluster, firstFailure, lastFailure)
	}
}

// catchUp takes in the runs that nobody reported: those at a terminal, and those of a process that died.
func (u *update) catchUp(ctx context.Context) {
	e, p, head := &u.entry, u.record.Plan, u.merged.pr.Head
	if p == nil {
		return
	}
	// What was applied before the merge may have been taken back since.
	inSync := u.record.Ending == runner.Done && len(p.Steps) == 0
	if inSync && e.FailedAt != "" && u.foldAnothersApply(ctx) {
		return
	}
	applied := u.carries(p.AppliedRevision) && (p.AppliedRevision != head || inSync || head == u.merged.pr.MergeCommit)
	failed := p.FailedRevision != e.FailedAt && (p.FailedRevision != e.Commit || e.Standing != standingFailed) &&
		u.carries(p.FailedRevision)
	if !applied && !failed && u.merged.revertedBy == "" {
		// What is left must not take the place of the plan that waited.
		if !e.Begun && u.ledger.hasPart(e.Cluster, waitedPlan) {
			e.Begun = slices.ContainsFunc(u.history(), func(run plan.Run) bool {
				return run.Commit.Hash != head && u.isUnheard(run) && recordOfRun(run).Touched()
			})
		}
		return
	}
	for _, run := range slices.Backward(u.history()) {
		if !e.settled() && u.isUnheard(run) && (run.Commit.Hash != head || applied || failed) {
			u.foldPast(ctx, run, applied)
		}
	}
	// The history is bounded, and an apply that found nothing to do is not in it.
	if failed && e.FailedAt == "" && !e.settled() {
		u.set(outcome{Standing: standingFailed, Commit: p.FailedRevision, FailedAt: p.FailedRevision, Begun: true})
		e.Advice = nextMove{Mend: true}
	}
	if applied && !e.settled() {
		reached := outcome{Standing: standingApplied, Commit: p.AppliedRevision}
		// A later commit may have overridden what failed, and so left nothing to do. The head is no later commit: it
		// was applied before the merge, and what failed then was another change's.
		if e.FailedAt != "" && p.AppliedRevision != head && u.changes(e.Cluster, e.FailedAt, p.AppliedRevision) {
			reached.Standing = standingUnchanged
		}
		u.set(reached)
	}
}

// foldAnothersApply takes in the last rollout of a cluster that is in sync, if a command on another pull request asked
// for it. That ran its merge with the branch, and so this change too, but is recorded under a head that may lack it.
func (u *update) foldAnothersApply(ctx context.Context) bool {
	p, m := u.record.Plan, u.merged
	if p.FailedRevision != "" || m.revertedBy != "" || m.changedBy != "" || u.carries(p.AppliedRevision) {
		return false
	}
	runs := u.history()
	if len(runs) == 0 {
		return false
	}
	last := runs[0]
	brought := last.By.Via == plan.ViaComment && last.Result == plan.RunSucceeded &&
		last.Commit.Hash == p.AppliedRevision && last.Started.After(u.entry.Seen)
	if brought {
		u.fold(ctx, recordOfRun(last))
	}
	return brought
}

// isUnheard is true for a past run of this change that came after the line's, and before the one that is reported.
func (u *update) isUnheard(run plan.Run) bool {
	now := cmp.Or(u.record.Started, u.record.Finished)
	cutOff := run.Started.Equal(u.entry.Seen) && u.entry.Standing == standingApplying
	return run.Result != plan.RunRunning && !run.IsReboot() && !run.IsRestore() &&
		(run.Started.After(u.entry.Seen) || cutOff) && (now.IsZero() || run.Started.Before(now)) &&
		u.carries(run.Commit.Hash)
}

func (u *update) foldPast(ctx context.Context, run plan.Run, stillApplied bool) {
	switch past := recordOfRun(run); {
	case run.Partial && (past.Ending != runner.Failed || run.Commit.Hash != u.record.Plan.FailedRevision):
		u.entry.Begun = u.entry.Begun || past.Touched()
	case past.Ending != runner.Done || run.Commit.Hash != u.merged.pr.Head || stillApplied:
		u.fold(ctx, past)
	}
}

// carries reports whether a rollout of a commit is a rollout of this change. The commit may be on another branch,
// such as that of a revert which is applied before its merge.
func (u *update) carries(commit string) bool {
	m := u.merged
	switch {
	case commit == "":
		return false
	case commit == m.pr.Head:
		return true
	case !u.includes(commit, m.pr.MergeCommit), m.revertedBy != "" && u.includes(commit, m.revertedBy):
		return false
	}
	return m.edit.intactAt(commit) || (m.changedBy != "" && u.includes(commit, m.changedBy) &&
		u.includes(u.record.Commit.Hash, commit))
}

// fold makes a run the line's last. A failure stays on show until another rollout begins.
func (u *update) fold(ctx context.Context, r runner.Record) {
	e := &u.entry
	if e.Standing == standingFailed && e.FailedAt != "" && !r.RolledOut() && r.Ending != runner.Done {
		return
	}
	u.set(outcomeOf(r))
	e.Advice = nextMove{Mend: r.StepFailed() && len(r.Failures) == 0}
	if r.RolledOut() {
		e.Seen = r.Started.UTC()
	}
	if len(r.Failures) > 0 && r.Ending == runner.Failed {
		u.keepFailures(ctx, r)
	}
}

// set replaces the outcome, but for what no later run undoes.
func (u *update) set(o outcome) {
	e, changedBy := &u.entry, u.merged.changedBy
	o.Cluster, o.FailedAt, o.Begun = e.Cluster, cmp.Or(e.FailedAt, o.FailedAt), e.Begun || o.Begun
	if changedBy != "" && u.includes(o.Commit, changedBy) {
		o.ChangedBy = changedBy
	} else if o.settled() {
		o.ChangedBy = u.overriderOf(u.merged, o.Commit)
	}
	e.outcome = o
}

// keepFailures keeps the first report, which has the cause, and the last.
func (u *update) keepFailures(ctx context.Context, r runner.Record) {
	name, kind, title := u.entry.Cluster, firstFailure, "failure"
	text := func(failures []plan.Failure) string {
		return fmt.Sprintf("### The %s on %s, at %s\n\n%s", title, code(name), commitCode(r.Commit.Hash),
			report.FailuresMarkdown(failures, u.room/8/u.sharers(2)))
	}
	failures := u.shareable(ctx, r.Plan, r.Failures)
	if u.ledger.hasPart(name, firstFailure) {
		again := newPart(name, firstFailure, text(failures))
		if slices.ContainsFunc(u.ledger.Parts, func(p part) bool { return p.Sum == again.Sum }) {
			return
		}
		kind, title = lastFailure, "last failure"
		u.ledger.dropAdvice(name, firstFailure)
	}
	p := newPart(name, kind, text(failures))
	if hasLogs(failures) {
		p.Public = text(plan.WithoutLogs(failures))
	}
	u.ledger.setPart(p)
}

// sharers is among how many clusters some room is divided. Past the most, a share would be too small to read.
func (u *update) sharers(most int) int { return min(max(len(u.ledger.Entries), 1), most) }

// advise shows a plan that waits, and what it takes to go on.
func (u *update) advise(ctx context.Context) {
	r, e := u.record, &u.entry
	waits := e.Standing == standingWaiting || e.Standing == standingBlocked
	if !waits || r.Plan == nil || r.Ending == runner.Running || r.RolledOut() {
		return
	}
	footer := "This is the plan of " + commitCode(r.Commit.Hash) + " as it waited."
	if e.Begun {
		footer = "This is what was left of the plan, at " + commitCode(r.Commit.Hash) + "."
	}
	options := report.Options{Limit: u.room / 4 / u.sharers(8), Footer: footer}
	u.ledger.setPart(newPart(e.Cluster, e.planKind(),
		report.Markdown([]*plan.Plan{withoutHandEdits(r.Plan, nil)}, options)))
	u.showsPlan = r.Plan.ID != ""
	if r.Ending == runner.Waits || r.Ending == runner.Interrupted {
		return
	}
	if errors.Is(r.Err, policy.ErrFailedBefore) {
		e.Advice = nextMove{Mend: true}
		return
	}
	e.Advice = u.offer(r.Plan)
}

// offer returns the command that applies a plan which needs a person, if nothing else stands in its way.
func (u *update) offer(p *plan.Plan) (move nextMove) {
	tree, number := u.treeOf(u.record.Commit.Hash), u.merged.pr.Number
	if tree == nil {
		return move
	}
	rules := u.config.Policy
	if rules == nil {
		read, _ := readPolicy(tree)
		rules = &read
	}
	// What a comment could apply, so can a terminal.
	apply, ok := applyCommand(Policy{Apply: []string{u.self}}, u.holder(number), p)
	if !ok {
		return move
	}
	apply.clusters, move.AtTerminal = []string{p.Name}, len(rules.Apply) == 0
	if move.AtTerminal {
		apply.verb = verbApply
	} else if apply.verb == verbApply {
		apply.planID = planID(u.binding(number, p.Revision, p.Revision), planIDs([]*plan.Plan{p}))
	}
	move.Command, move.Founds = apply.String(), apply.bootstrap
	if spec, err := loadOffline(tree, p.Name); err == nil {
		move.After = spec.After
	}
	return move
}

// rememberPlan lets a command that names no plan mean this one. That goes by our own memory, never by the marker.
func (u *update) rememberPlan(t *thread, changed bool) error {
	p, last := u.record.Plan, u.store.get(t.number).Shown
	if !changed && last.Head == p.Revision && last.Plans[p.Name] != "" {
		return nil
	}
	now := shown{Head: p.Revision, Base: p.Revision, Plans: map[string]string{}}
	if last.Head == now.Head {
		maps.Copy(now.Plans, last.Plans)
	}
	now.Plans[p.Name] = p.ID
	now.ID = planID(u.binding(t.number, now.Head, now.Base), now.Plans)
	now.PlanAfter = t.last()
	return u.remember(t.number, now)
}
