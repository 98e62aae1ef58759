package pullrequest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const (
	planSubject     = "plan"
	planTimeout     = 10 * time.Minute
	planConcurrency = 8
)

// review is a proposal with a plan for each of its clusters.
type review struct {
	*proposal
	// asked holds the flags that shape the plans.
	asked command
	// live names the clusters that were asked to be read. The others get an offline diff.
	live  []string
	plans []*plan.Plan
	// cleared has an entry for each plan.
	cleared []clearance
}

// review plans the live clusters, if they pass the trust checks, and compares the others offline.
func (s *Service) review(ctx context.Context, p *proposal, asked command, live []string) (*review, error) {
	r := &review{proposal: p, asked: asked, live: live}
	if p.obstacle() != "" {
		return r, nil
	}
	names := union(p.affected, live)
	if p.pr.State == forge.Merged {
		names = live
	}
	r.plans, r.cleared = make([]*plan.Plan, len(names)), make([]clearance, len(names))
	// Planning only reads, so a shutdown need not wait for it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-s.stop:
			cancel()
		case <-ctx.Done():
		}
	}()
	var group errgroup.Group
	group.SetLimit(planConcurrency)
	for i, name := range names {
		group.Go(func() (err error) {
			if !exists(p.after, name) {
				r.plans[i] = offlinePlan(p, name, nil)
				return nil
			}
			if r.cleared[i], err = s.clear(p, name); err != nil {
				return err
			}
			if concerns := r.cleared[i].concerns; len(concerns) > 0 || !slices.Contains(live, name) {
				r.plans[i] = offlinePlan(p, name, concerns)
			} else {
				r.plans[i] = s.livePlan(ctx, p.after, name, r.cleared[i], r.request())
			}
			return ctx.Err()
		})
	}
	return r, group.Wait()
}

func (r *review) request() reconcile.Request {
	return reconcile.Request{Revision: r.head, Allow: r.asked.allow, Bootstrap: r.asked.bootstrap}
}

func (s *Service) openCluster(tree *git.Tree, name string, cleared clearance) (engine, error) {
	c, err := clusters.Load(tree, name, clusters.Options{})
	if err == nil {
		err = cleared.confirm(c)
	}
	if err != nil {
		return nil, err
	}
	return s.open(c, cleared.allows)
}

func (s *Service) livePlan(ctx context.Context, tree *git.Tree, name string, cleared clearance, request reconcile.Request) *plan.Plan {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	e, err := s.openCluster(tree, name, cleared)
	if err != nil {
		return failedPlan(name, err)
	}
	defer e.Close()
	p, err := e.Plan(ctx, request)
	if err != nil {
		return failedPlan(name, err)
	}
	return p
}

func offlinePlan(p *proposal, name string, concerns []concern) *plan.Plan {
	result := &plan.Plan{Name: name}
	plans, err := reconcile.Compare(p.before, p.after, []string{name})
	if err != nil {
		result = failedPlan(name, err)
	} else if len(plans) > 0 {
		result = plans[0]
	}
	for _, c := range concerns {
		if c.grave {
			result.Blockers = append(result.Blockers, plan.Blocker{Name: "untrusted", Message: c.text, Final: true})
		} else if err == nil {
			result.Warnings = append(result.Warnings, "not planned against the cluster before the merge: "+c.text)
		}
	}
	return result
}

func failedPlan(name string, err error) *plan.Plan {
	return &plan.Plan{Name: name, Blockers: []plan.Blocker{{Name: "error", Message: err.Error(), Final: true}}}
}

// planIDs maps each cluster that was read to the ID of its plan.
func planIDs(plans []*plan.Plan) map[string]string {
	ids := map[string]string{}
	for _, p := range plans {
		if p.ID != "" {
			ids[p.Name] = p.ID
		}
	}
	return ids
}

// binding is the first half of a pull request's plan ID. It can be checked without any key.
func (s *Service) binding(number int, head, base string) string {
	return digest(strconv.FormatInt(s.repository.ID, 10), strconv.Itoa(number), head, s.host.Branch, base)
}

// planID names exactly what a reviewer read. Anyone with the keys can compute it again, so an
// apply that quotes it depends on nothing that was stored. Its second half cannot be foreseen
// without them, because the clusters' plan IDs are keyed.
func planID(binding string, ids map[string]string) string {
	if len(ids) == 0 {
		return ""
	}
	parts := []string{binding}
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		parts = append(parts, name, ids[name])
	}
	return binding + digest(parts...)
}

// show puts a review in the pull request's one plan comment.
func (s *Service) show(ctx context.Context, t *thread, r *review) error {
	// Comments that arrived during the planning were written before this plan could be read.
	if err := t.refresh(ctx); err != nil {
		return err
	}
	ids := planIDs(r.plans)
	now := shown{
		Head: r.head, Base: r.base, ID: planID(s.binding(t.number, r.head, r.base), ids), Plans: ids,
		Inputs: r.inputs(), Checked: r.base, HeadAfter: t.last(), PlanAfter: t.last(),
	}
	state, verdict := forge.Success, "No cluster is affected."
	text := verdict + "\n\n" + r.commits()
	switch {
	case r.obstacle() != "":
		state, verdict = forge.Failure, "No plan: see the comment."
		text = fmt.Sprintf("### No plan\n\n%s\n\n%s", r.obstacle(), r.commits())
	case len(r.plans) > 0:
		verdict = report.Verdict(r.plans)
		text = report.Markdown(r.plans, report.Options{Limit: t.room(), Footer: r.footer(now.ID)})
		if slices.ContainsFunc(r.plans, func(p *plan.Plan) bool { return len(p.Blockers) > 0 }) {
			state = forge.Failure
		}
	}
	// A pull request that touches no cluster gets no comment.
	if state != forge.Success || len(r.plans) > 0 || r.asked.verb == verbPlan || t.find(planSubject) != nil {
		if err := t.say(ctx, planSubject, text); err != nil {
			return err
		}
	}
	s.setStatus(ctx, r.head, verbPlan, state, verdict, r.affected)
	s.host.Log.Info("planned a pull request", "pullRequest", t.number, "head", short(r.head), "plan", now.ID, "verdict", verdict)
	return s.remember(t.number, now)
}

func (s *Service) remember(number int, now shown) error {
	return s.store.update(number, func(m *memory) {
		if m.Shown.Head == now.Head {
			now.HeadAfter = m.Shown.HeadAfter
		}
		if m.Shown.ID == now.ID {
			now.PlanAfter = m.Shown.PlanAfter
		}
		m.Shown = now
	})
}

// trusted reports whether a pull request is planned against its clusters without anyone asking.
func (s *Service) trusted(ctx context.Context, p *proposal) (bool, error) {
	if p.pr.State == forge.Merged {
		return true, nil
	}
	if p.pr.Fork {
		return false, nil
	}
	return listed(ctx, s.forge, p.policy.planners(), p.pr.Author)
}

// showUnasked shows the plan that a pull request gets without a command.
func (s *Service) showUnasked(ctx context.Context, t *thread, p *proposal) error {
	trusted, err := s.trusted(ctx, p)
	if err != nil {
		return err
	}
	var live []string
	if trusted {
		live = p.affected
	}
	r, err := s.review(ctx, p, command{}, live)
	if err != nil {
		return err
	}
	return s.show(ctx, t, r)
}
