package pullrequest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"cmp"
	"errors"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/parallel/budget"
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
	// trust has an entry for each plan.
	trust []trust
	// refusal takes the place of a stranger's plans that are too large.
	refusal *overBudget
}

// obstacle is the proposal's, or else the refusal.
func (r *review) obstacle() string {
	if r.refusal != nil {
		return r.refusal.explain()
	}
	return r.proposal.obstacle()
}

// review plans the live clusters, if they pass the trust checks, and compares the others offline.
func (s *Service) review(ctx context.Context, p *proposal, asked command, live []string) (*review, error) {
	if asked.verb != "" || len(live) > 0 {
		unread := p.overBudget != nil && len(asked.clusters) == 0
		if err := s.vouch(ctx, p); err != nil {
			return nil, err
		}
		if unread {
			live = p.affected
		}
	}
	r := &review{proposal: p, asked: asked, live: live}
	if p.obstacle() != "" {
		return r, nil
	}
	names := union(p.affected, live)
	if p.pr.State == forge.Merged {
		names = live
	}
	r.plans, r.trust = make([]*plan.Plan, len(names)), make([]trust, len(names))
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
	if err := parallel.Until(s.stop, func() error { return s.reviewAll(ctx, r, names) }); err != nil {
		return nil, err
	}
	return r, nil
}

func (s *Service) reviewAll(ctx context.Context, r *review, names []string) error {
	one := func(name string) error {
		i := slices.Index(names, name)
		err := s.try(func() (err error) {
			r.plans[i], r.trust[i], err = s.reviewCluster(ctx, r, name)
			return err
		}, "pullRequest", r.pr.Number, "cluster", name)
		if _, panicked := errors.AsType[*parallel.Panic](err); panicked {
			r.plans[i], err = failedPlan(name, err), nil
		}
		return cmp.Or(err, ctx.Err())
	}
	if !r.stranger {
		return parallel.Each(planConcurrency, names, one)
	}
	for _, name := range names {
		if err := one(name); err != nil {
			return err
		}
		if refusal := tooManyChanges(r.plans); refusal != nil {
			r.refusal, r.plans, r.trust = refusal, nil, nil
			break
		}
	}
	return nil
}

// reviewCluster returns an error only for what is worth another try. The rest is a blocker in the plan.
func (s *Service) reviewCluster(ctx context.Context, r *review, name string) (*plan.Plan, trust, error) {
	offline, t, err := s.reviewOffline(r, name)
	if offline != nil || err != nil {
		return offline, t, err
	}
	live := s.planLive(ctx, r, name, t)
	if overwritesHandEdits(live) {
		live = withoutHandEdits(live, s.offlineSteps(r.proposal, name))
	}
	return live, t, nil
}

// reviewOffline returns no plan for a cluster that is to be read live.
func (s *Service) reviewOffline(r *review, name string) (_ *plan.Plan, t trust, err error) {
	account := s.openAccount()
	defer account.Close()
	if err := s.reserve(account, r.proposal, name); errors.Is(account.Err(), budget.ErrStopped) {
		return nil, t, err
	} else if err != nil {
		return failedPlan(name, err), t, nil
	}
	if !clusters.Exists(r.after, name) {
		return offlinePlan(r.proposal, name, nil), t, nil
	}
	if t, err = s.checkTrust(r.proposal, name, account); err != nil {
		return nil, t, err
	}
	if len(t.concerns) > 0 || !slices.Contains(r.live, name) {
		return offlinePlan(r.proposal, name, t.concerns), t, nil
	}
	return nil, t, nil
}

func (s *Service) planLive(ctx context.Context, r *review, name string, t trust) *plan.Plan {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	cluster := s.cluster(r.after, name, t)
	defer cluster.Close()
	p, err := cluster.Plan(ctx, r.request(s.host.Repo))
	if err != nil {
		return failedPlan(name, err)
	}
	return p
}

// offlineSteps returns none if there is no memory to compare the revisions in.
func (s *Service) offlineSteps(p *proposal, name string) []plan.Step {
	account := s.openAccount()
	defer account.Close()
	if s.reserve(account, p, name) != nil {
		return nil
	}
	return offlinePlan(p, name, nil).Steps
}

func (r *review) request(repo *git.Repository) reconcile.Request {
	return reconcile.Request{
		Revision: r.head, Fleet: r.after, History: repo.BranchLine(r.base, r.head),
		Allow: r.asked.allow, Bootstrap: r.asked.bootstrap,
	}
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

// show puts a review in the pull request's plan comment, of which there is one until it is applied.
func (s *Service) show(ctx context.Context, t *thread, r *review) error {
	// Comments that arrived during the planning were written before this plan could be read.
	if err := t.refresh(ctx); err != nil {
		return err
	}
	if outlived, err := s.outlived(ctx, t, r); err != nil || outlived {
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
		footer := r.footer(s.holder(t.number), now.ID)
		text = report.Markdown(r.plans, report.Options{Limit: t.room(), Footer: footer, Base: r.base})
		if slices.ContainsFunc(r.plans, func(p *plan.Plan) bool { return len(p.Blockers) > 0 }) {
			state = forge.Failure
		}
	}
	// A pull request that touches no cluster gets no comment.
	if state != forge.Success || len(r.plans) > 0 || r.asked.verb == verbPlan || t.find(r.planSubject()) != nil {
		if err := t.say(ctx, r.planSubject(), r.commitsNote()+downloadsNote(r.plans), text); err != nil {
			return err
		}
	}
	s.setStatus(ctx, r.checked(), verbPlan, state, verdict, r.affected)
	s.host.Log.Info("planned a pull request", "pullRequest", t.number,
		"head", report.ShortCommit(r.head), "plan", now.ID, "verdict", verdict)
	return s.remember(t.number, now)
}

// commitsNote tells a later CI job, which remembers nothing, what the plan comment is of.
func (p *proposal) commitsNote() string { return "head=" + p.head + " base=" + p.base }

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

// plannedUnasked reports whether a pull request is planned against its clusters without anyone asking.
func (s *Service) plannedUnasked(ctx context.Context, p *proposal) (bool, error) {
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
	unasked, err := s.plannedUnasked(ctx, p)
	if err != nil {
		return err
	}
	var live []string
	if unasked {
		live = p.affected
	}
	r, err := s.review(ctx, p, command{}, live)
	if err != nil {
		return err
	}
	return s.show(ctx, t, r)
}
