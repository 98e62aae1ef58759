package reconcile

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// withoutMarks is a driver that never finds a restore's mark.
type withoutMarks struct{ driver.Distribution }

func (withoutMarks) RestoreMark(context.Context, string) ([]byte, error) { return nil, nil }

// withoutTasks is a driver that forgets some of its tasks.
type withoutTasks struct {
	driver.Distribution
	driver.Observation
	forgets func(driver.Task) bool
}

func (w withoutTasks) Observe(ctx context.Context) (_ driver.Observation, err error) {
	w.Observation, err = w.Distribution.Observe(ctx)
	return w, err
}

func (w withoutTasks) Propose(ctx context.Context, view driver.View) (driver.Proposal, error) {
	return w.forget(w.Observation.Propose(ctx, view))
}

func (w withoutTasks) ProposeRestore(ctx context.Context, view driver.View, r driver.Restore) (driver.Proposal, error) {
	return w.forget(w.Observation.ProposeRestore(ctx, view, r))
}

func (w withoutTasks) forget(proposal driver.Proposal, err error) (driver.Proposal, error) {
	proposal.Tasks = slices.DeleteFunc(proposal.Tasks, w.forgets)
	return proposal, err
}

func TestCampaignCatchesACarelessRestoreOrRotation(t *testing.T) {
	t.Parallel()
	unmarked := func(r *Reconciler) { r.distribution = withoutMarks{r.distribution} }
	without := func(forgets func(driver.Task) bool) func(*Reconciler) {
		return func(r *Reconciler) { r.distribution = withoutTasks{Distribution: r.distribution, forgets: forgets} }
	}
	for rule, c := range map[string]struct {
		play     func(*testing.T, int, func(*Reconciler)) *schedule
		sabotage func(*Reconciler)
	}{
		trespassed:   {playRestore, unmarked},
		wipedAgain:   {playRestore, unmarked},
		wipedUnsaved: {playRestore, without(func(t driver.Task) bool { return t.Action == plan.Salvage })},
		stillOpens:   {playRotation, without(func(t driver.Task) bool { return len(t.Losses) > 0 })},
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			for seed := 1; seed <= 100; seed++ {
				if strings.Contains(strings.Join(c.play(t, seed, c.sabotage).violations, "\n"), rule) {
					t.Logf("schedule %d", seed)
					return
				}
			}
			t.Error("100 schedules do not break the rule")
		})
	}
}
