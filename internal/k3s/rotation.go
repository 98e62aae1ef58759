package k3s

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// The ranks of a rotation's steps. In each stage the agents follow the servers, with the next rank.
const (
	// Tokens go first, since whoever has the old one can fetch any new CA key from a server.
	rankTokens = 2 * iota
	rankTrust
	rankPods
	rankIssue
	rankDrop
)

// rotation is what is left of replacing a cluster's tokens and authorities.
type rotation struct {
	*Driver
	// nodes are those that take part, as the plan has found them.
	nodes []*observed
	// tokens are the nodes that have yet to run on the spec's tokens.
	tokens []*observed
	// authorities is nil if the spec leaves those to K3s.
	authorities *authorities
	// lagging are the nodes that have yet to trust those alone.
	lagging []*observed
	// rotated is the digest of each node's config once it has the spec's tokens.
	rotated map[string]string
}

// findRotation returns nil if every node has the spec's secrets, or has others that no rotation accounts for.
func (p *proposal) findRotation() *rotation {
	r := &rotation{Driver: p.Driver, authorities: authoritiesOf(p.cluster.K3s.Authorities)}
	for _, o := range p.present(driver.Configured) {
		if o.survey.joined() {
			r.nodes = append(r.nodes, o)
		}
	}
	// The engine takes a node with its mark first, and the first step must be the one with the snapshot.
	r.nodes = putFirst(r.nodes, func(o *observed) bool {
		_, marked := p.view.Marks[o.kubeName]
		return marked
	})
	r.tokens = r.nodesWithOldTokens()
	if r.authorities != nil && p.checkAuthorities(r) {
		r.lagging = r.before(dropped)
	}
	marked := func(o *observed) bool { return o.survey.newAuthorities != nil }
	if r.authorities == nil && slices.ContainsFunc(r.nodes, marked) {
		p.Warn("the secrets file has lost the authorities of a rotation that is half way, and the nodes still trust " +
			"them; restore the file from git, or rotate kubernetes-ca again")
	}
	if len(r.tokens) == 0 && len(r.lagging) == 0 {
		return nil
	}
	return r
}

func (r *rotation) begun() bool { return r.tokensBegun() || r.authoritiesBegun() }

// proposeRotation adds the rotation's steps, and from then on lets the proposal see the nodes as those leave them.
func (p *proposal) proposeRotation(r *rotation) {
	p.checkRotation(r)
	p.RemoveBeforeRotating()
	after := slices.Clone(p.seen)
	r.rotated = map[string]string{}
	for i, o := range after {
		if slices.Contains(r.tokens, o) || slices.Contains(r.lagging, o) {
			after[i] = p.afterRotation(r, o)
			r.rotated[o.Name] = after[i].liveDigest
		}
	}
	p.proposeTokens(r)
	p.proposeAuthorities(r)
	p.observation = &observation{Driver: p.Driver, seen: after}
}

func (p *proposal) afterRotation(r *rotation, o *observed) *observed {
	p.checkBrokenFiles(o, o.live)
	s, next := *o.survey, *o
	s.files, s.restarts, s.open = maps.Clone(s.files), true, nil
	if slices.Contains(r.tokens, o) || s.config.pinsCA {
		files, err := o.tokenFiles(o.survey, "")
		if err != nil {
			p.Block(plan.Blocker{
				Name: "token", Target: o.Name, Final: true, Message: err.Error(),
				Hint: "put the token in config.yaml or in the unit's environment there, or rotate by hand, as " +
					tokenRunbook + " describes",
			})
		}
		maps.Copy(s.files, files)
		s.config = parseConfig(s.files, s.unit)
	}
	next.survey = &s
	p.compare(&next)
	return &next
}

// checkRotation keeps a rotation from leaving a node behind, which the last phase would shut out.
func (p *proposal) checkRotation(r *rotation) {
	block := func(o *observed, why, hint string) {
		// It has no target, since a blocker of one node's would go with --node.
		p.Block(plan.Blocker{
			Name: "rotation", Final: true, Message: fmt.Sprintf("a rotation needs every node, and %s %s", o.Name, why),
			Hint: hint,
		})
	}
	const (
		mend  = "mend it, or set its state to absent"
		first = "apply the commit from before the rotation first"
	)
	for _, o := range p.seen {
		switch object := p.object(o); {
		case o.State == clusters.Absent || o.presence == driver.Blank || o.presence == driver.Stranger:
		case o.State == clusters.Paused:
			block(o, "is paused", "take its state away, or set it to absent")
		case o.presence == driver.Unreachable:
			block(o, "cannot be read", mend)
		case r.begun():
		case o.survey.open != nil && (o.survey.open.enrolls() || !o.survey.open.sent(o.survey.status)):
			block(o, "is in the middle of another step", first)
		case o.survey.problem() != "" || object != nil && !kube.NodeReady(object):
			block(o, "is not healthy", mend)
		case p.runningVersion(o) != o.survey.facts.Version:
			block(o, "would start on another version of K3s than it runs", first)
		}
	}
}

// task starts a step that restarts K3s on a node, and changes nothing there but its secrets.
func (r *rotation) task(o *observed, rank int, summary string) (driver.Task, *restart) {
	task := driver.NodeTask(plan.Rotate, o.Name)
	task.Rank, task.Summary, task.Restart, task.Disrupts, task.Snapshot = rank, summary, true, true, false
	if !o.server() {
		task.Rank++
	}
	task.Before, task.After = r.rotated[o.Name], r.rotated[o.Name]
	task.Check = func(ctx context.Context, _ driver.Run) error {
		s, err := o.read(ctx)
		if err != nil {
			return err
		}
		// A step on another server may have brought the tokens.
		expected := s.digest() == o.liveDigest || s.digest() == r.rotated[o.Name]
		if !expected || identify(o.node, s, nil).presence != driver.Configured {
			return fmt.Errorf("K3s on %s has changed since the plan", o.Name)
		}
		return nil
	}
	step := &restart{change: change{Driver: r.Driver, seen: o, stays: o.survey.facts.Version}}
	task.Prepare, task.Done = o.dropJournal, step.done
	// New tokens and authorities are never taken back, since the datastore may have them by now.
	task.Undo = func(ctx context.Context, _ driver.Run) driver.Undoing {
		for _, n := range r.nodes {
			if n == o || o.server() && n.server() {
				// The next apply overwrites what cannot be deleted now.
				_ = n.host.Do(ctx, removeStagedTokens())
			}
		}
		return task.Left()
	}
	return task, step
}

// dropJournal ends a step that a killed run has left open after its restart. Its undo would bring back files from
// before the rotation.
func (o *observed) dropJournal(ctx context.Context, run driver.Run) error {
	if o.survey.open == nil {
		return nil
	}
	ops := append(removals(openJournal), o.survey.open.forget()...)
	return persist(ctx, run, o, func(ctx context.Context) error { return o.host.Do(ctx, ops) })
}

// opens makes a task the first of a rotation.
func opens(task *driver.Task, o *observed) {
	task.Snapshot = o.server() && !o.live.externalDatastore()
}

// putFirst keeps the order within both parts.
func putFirst(nodes []*observed, first func(*observed) bool) []*observed {
	rest := slices.DeleteFunc(slices.Clone(nodes), first)
	return append(slices.DeleteFunc(slices.Clone(nodes), func(o *observed) bool { return !first(o) }), rest...)
}

// proposeRescue plans one step and nothing else, if servers have gone down in the middle of a rotation and taken the
// API along. It reports whether they have.
func (p *proposal) proposeRescue(r *rotation) bool {
	down := slices.DeleteFunc(servers(r.nodes), func(o *observed) bool { return o.survey.status.State == "active" })
	if len(down) == 0 || p.view.Kube != nil || !r.begun() {
		return false
	}
	p.Rescue, p.Inputs = true, append(p.Inputs, "rescue")
	p.Warn("servers are down in the middle of a rotation, so this plan only starts them; apply again afterwards")
	first := down[0]
	task := driver.NodeTask(plan.Rotate, first.Name)
	task.Summary = "start K3s on each server that is down, with the token that opens the datastore"
	task.Restart, task.Snapshot, task.Before, task.After = true, false, first.liveDigest, first.liveDigest
	task.Run = func(ctx context.Context, run driver.Run) error { return r.revive(ctx, run, down...) }
	p.Add(task)
	return true
}

// revive awaits servers that are down, and starts each again that exits. K3s tells which token its datastore has
// only by starting, so after each exit it gets the next of the spec's.
func (r *rotation) revive(ctx context.Context, run driver.Run, down ...*observed) error {
	tokens, tried := []string{""}, map[string]int{}
	if len(r.tokens) > 0 {
		tokens = append(tokens, r.previousTokens()...)
	}
	return run.Repeat(ctx, func(ctx context.Context) (awaiting string, _ error) {
		for _, o := range down {
			s, err := o.read(ctx)
			switch {
			case err != nil:
				awaiting = fmt.Sprintf("%s to answer (%v)", o.Name, err)
				continue
			case s.problem() == "":
				continue
			}
			if awaiting = awaitedStart(s.problem()); s.status.Busy || s.status.State == "active" {
				continue
			}
			if tried[o.Name] == len(tokens) {
				return "", fmt.Errorf("K3s on %s exits with each known token", o.Name)
			}
			run.Say("starting K3s on " + o.Name)
			ops := []host.Op{unitOp(host.Restart, s.unit)}
			if len(r.tokens) > 0 {
				ops, err = o.stageStart(ctx, s, tokens[tried[o.Name]])
			}
			if err == nil {
				err = o.host.Do(ctx, ops)
			}
			if err == nil {
				tried[o.Name]++
			} else if !errors.Is(err, host.ErrLost) {
				return "", fmt.Errorf("%s: %w", o.Name, err)
			}
		}
		return awaiting, nil
	})
}
