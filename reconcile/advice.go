package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// apiCheckTimeout is how long the Kubernetes API is given to show that a revert could be applied through it.
const apiCheckTimeout = 5 * time.Second

// advise says what to do after a failure. It is read at a terminal, in a comment and on the page, so each command
// is whole, and says where it is run.
func (r *stepRun) advise(ctx context.Context, f plan.Failure) []plan.NextStep {
	next := r.consoles(f)
	if !r.blamesChange(f) {
		next = append(next, r.mend(f)...)
		next = append(next, r.retry(f, len(next) > 0))
		if f.Aftermath.Snapshot != "" {
			next = append(next, plan.NextStep{
				Text: "A revert alone is not safe. The way back is to revert the version, and then to restore the " +
					"snapshot from before the upgrade at a terminal, which loses what was written since",
				Command: "gitopsctl restore " + f.Cluster + " --snapshot " + f.Aftermath.Snapshot,
			})
		}
		return next
	}

	answers := len(next) == 0
	next = append(next, r.takeBack(f))
	node := r.Tasks[r.index].Node
	leftUnwell := f.Aftermath.Fate == plan.Left && f.Aftermath.Problem != ""
	switch {
	case leftUnwell && answers && !r.view.Founding && !r.apiAnswers(ctx):
		return append(next, plan.NextStep{
			Text:    "The Kubernetes API is down, so then mend the node from a terminal",
			Command: fmt.Sprintf("gitopsctl apply %s --node %s --skip-gates", f.Cluster, node),
		})
	case !r.request.Unattended && r.request.By.Via != plan.ViaComment:
		return append(next, plan.NextStep{Text: "Then apply again at a terminal", Command: r.command()})
	}
	return next
}

// consoles sends the operator to the machines that do not answer.
func (r *stepRun) consoles(f plan.Failure) []plan.NextStep {
	silent := slices.DeleteFunc(slices.Clone(f.Unreachable), func(name string) bool { return r.recovered(f, name) })
	if len(silent) == 0 {
		return nil
	}
	return []plan.NextStep{{Text: "Look at the console of " + plan.Few(silent, " and ") + ", and bring it back. " +
		"Meanwhile, state: paused in the spec lets the other nodes go on, as far as quorum allows"}}
}

// mend names the first node that is still unwell.
func (r *stepRun) mend(f plan.Failure) []plan.NextStep {
	for _, c := range f.Unwell {
		if r.byName[c.Node] != nil && !r.recovered(f, c.Node) {
			return []plan.NextStep{{
				Text:    "Mend " + c.Node + ". To see what it logs now, run at a terminal",
				Command: "gitopsctl logs " + f.Cluster + " " + c.Node,
			}}
		}
	}
	return nil
}

// recovered is true for the step's own node, if that was seen healthy after the diagnosis.
func (r *stepRun) recovered(f plan.Failure, node string) bool {
	return node == r.Tasks[r.index].Node && f.Aftermath.Healthy
}

// blamesChange is true where the spec is the likely cause, and changing it is the way out. That is not so for what
// needs a person anyway, such as a rotation or a removal: it has to be seen through.
func (r *stepRun) blamesChange(f plan.Failure) bool {
	task := r.Tasks[r.index]
	if len(r.request.Reboot) > 0 || task.Outdated || task.Traits().Person != "" && !task.Traits().Founds {
		return false
	}
	switch f.Aftermath.Obstacle {
	case plan.Worked, plan.Overtaken, plan.NotRecovered:
		return false
	case plan.OneWay:
		// What is left is to commit a fix of a field, and an upgrade has none.
		return (f.Evidence == plan.NamedInLog || f.Evidence == plan.NamedInError) && !task.Traits().Upgrades
	}
	// An upgrade has no field to point at.
	struck := slices.ContainsFunc(f.Unwell, func(c plan.Component) bool {
		return task.Node == "" || c.Node == task.Node
	})
	return len(f.Suspects) > 0 || r.wasSent() && struck && r.wasWell()
}

// retry says how the same change goes on.
func (r *stepRun) retry(f plan.Failure, afterMending bool) plan.NextStep {
	when := "Once the cause is gone, "
	switch {
	case afterMending:
		when = "Then "
	case f.Stage == plan.StageDrain:
		when = "Once its pods can be evicted, "
	}
	switch {
	case r.request.Unattended && f.Stage == plan.StageGates:
		return plan.NextStep{Text: when + "the next run goes on by itself"}
	case r.request.PullRequest != "":
		return plan.NextStep{Text: when + "read the pull request's new plan, and apply it"}
	}
	return plan.NextStep{Text: when + "try again at a terminal", Command: r.command()}
}

// command asks for this run again.
func (r *stepRun) command() string {
	switch name := r.plan.Name; {
	case r.request.Restore != nil:
		return "gitopsctl restore " + name
	case len(r.request.Reboot) > 0:
		var left []string
		for _, task := range r.Tasks[r.index:] {
			left = append(left, task.Node)
		}
		return "gitopsctl reboot " + name + " " + strings.Join(left, " ")
	case r.view.Founding:
		return "gitopsctl apply " + name + " --bootstrap"
	case r.Rescue:
		// The plan has chosen its nodes itself, and does so again.
		return "gitopsctl apply " + name
	}
	command := "gitopsctl apply " + r.plan.Name
	if len(r.request.Nodes) > 0 {
		command += " --node " + strings.Join(r.request.Nodes, ",")
	}
	if r.request.SkipGates {
		command += " --skip-gates"
	}
	return command
}

// takeBack says how the change leaves the spec.
func (r *stepRun) takeBack(f plan.Failure) plan.NextStep {
	switch {
	case f.Aftermath.Obstacle == plan.OneWay:
		return plan.NextStep{Text: "Fix the change in the spec. It is not safe to revert it"}
	case r.followsNewMinor():
		return plan.NextStep{
			Text: "Fix the cause in the spec, and keep the version. It is not safe to revert that, " +
				"since an API server runs the new minor of Kubernetes already",
		}
	case r.request.PullRequest != "":
		return plan.NextStep{Text: "Push a fix to the pull request, or close it. Do not merge it as it is"}
	case r.request.Revision == "" || r.view.Founding:
		return plan.NextStep{Text: "Fix the change in the spec, or take it out"}
	}
	next := plan.NextStep{Text: "Push a fix of the change, or a revert"}
	switch commits, merge := r.unappliedCommits(); {
	case len(commits) > 1:
		next.Text += ". It came with one of the commits " + plan.Few(commits, ", ")
	case merge:
		next.Command = "git revert -m 1 " + commits[0]
	case len(commits) == 1:
		next.Command = "git revert " + commits[0]
	}
	return next
}

// followsNewMinor reports whether a move to a new minor has got past an API server, in this run or another.
func (r *stepRun) followsNewMinor() bool {
	return r.Tasks[r.index].Minor == driver.FollowsMinor ||
		slices.ContainsFunc(r.Tasks[:r.index], func(t driver.Task) bool { return t.Minor != driver.SameMinor })
}

// unappliedCommits lists, newest first, the commits that have changed the cluster's files since it last had a whole
// commit. It lists none where that cannot be told. merge is true if one of them is a merge.
func (r *stepRun) unappliedCommits() (commits []string, merge bool) {
	history, applied := r.request.History, r.view.Record.AppliedRevision
	if history == nil || applied == "" {
		return nil, false
	}
	at := r.request.Revision
	for range mostCommitsRead {
		// The applied commit may be a pull request's head, and then is not on this way.
		if sameSpec(history, at, applied, r.cluster.Files) {
			return commits, merge
		}
		parents := history.Parents(at)
		if len(parents) == 0 {
			break
		}
		if !sameSpec(history, at, parents[0], r.cluster.Files) {
			commits, merge = append(commits, report.ShortCommit(at)), merge || len(parents) > 1
		}
		at = parents[0]
	}
	return nil, false
}

func (r *stepRun) apiAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, apiCheckTimeout)
	defer cancel()
	client, err := r.distribution.Kubernetes(ctx)
	if err == nil {
		_, err = client.Record(ctx)
	}
	return err == nil
}
