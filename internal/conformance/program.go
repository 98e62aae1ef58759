package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// shownLines is how much of a failed command's account goes into the report.
const shownLines = 12

func (r *run) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, r.Program, append([]string{"-C", r.Fleet}, args...)...)
	// An interrupt lets the running step finish.
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	return command
}

// gitopsctl returns what the program printed. An error quotes only stderr, since stdout may be a client config.
func (r *run) gitopsctl(ctx context.Context, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	command := r.command(ctx, args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	err := command.Run()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		// The report is meant to be shared, so it gets no node's log.
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, report.BlockIndent) })
		tail := strings.Join(lines[max(0, len(lines)-shownLines):], "\n")
		err = fmt.Errorf("gitopsctl %s: %w\n%s", args[0], err, tail)
	}
	return stdout.String(), err
}

// plan returns a blocked plan too.
func (r *run) plan(ctx context.Context, flags ...string) (*plan.Plan, error) {
	text, err := r.gitopsctl(ctx, append([]string{"plan", r.Cluster, "--format", "json"}, flags...)...)
	var output struct {
		Clusters []*plan.Plan `json:"clusters"`
	}
	if json.Unmarshal([]byte(text), &output) != nil || len(output.Clusters) != 1 {
		return nil, errors.Join(errors.New("gitopsctl printed no plan"), err)
	}
	return output.Clusters[0], nil
}

// planFor changes the spec, and returns a plan of which some step is of the wanted kind.
func (r *run) planFor(ctx context.Context, change string, kind stepKind, flags ...string) (*plan.Plan, error) {
	if err := r.spec.change(change); err != nil {
		return nil, err
	}
	p, err := r.plan(ctx, flags...)
	switch {
	case err != nil:
		return nil, err
	case len(p.Blockers) > 0:
		return nil, settled(p)
	case !slices.ContainsFunc(p.Steps, kind.is):
		return nil, fmt.Errorf("the plan has no step that %s", kind.does)
	}
	return p, nil
}

// stepKind is what a check expects of a step.
type stepKind struct {
	does string
	is   func(plan.Step) bool
}

// rollOut changes the spec, and applies exactly the plan that it was shown.
func (r *run) rollOut(ctx context.Context, change string, kind stepKind) error {
	p, err := r.planFor(ctx, change, kind)
	if err != nil {
		return err
	}
	return r.apply(ctx, "--plan", p.ID)
}

// apply must leave nothing to do, and no trace of itself on a Node.
func (r *run) apply(ctx context.Context, flags ...string) error {
	if _, err := r.gitopsctl(ctx, append([]string{"apply", r.Cluster, "--yes"}, flags...)...); err != nil {
		return err
	}
	return r.checkSettled(ctx)
}

func (r *run) checkSettled(ctx context.Context) error {
	p, err := r.plan(ctx)
	if err != nil {
		return err
	}
	return errors.Join(settled(p), r.everyNode(ctx, released))
}

// settled says why a cluster is not healthy and in sync, or is nil.
func settled(p *plan.Plan) error {
	sick := slices.IndexFunc(p.Nodes, func(n plan.Node) bool { return !n.Healthy })
	switch {
	case len(p.Blockers) > 0:
		return fmt.Errorf("the plan is blocked by %s: %s", p.Blockers[0].Name, p.Blockers[0].Message)
	case len(p.Steps) > 0:
		return fmt.Errorf("the plan is not empty: it starts with %s %s", p.Steps[0].Action, p.Steps[0].Target)
	case sick >= 0:
		return fmt.Errorf("%s is not healthy: %s", p.Nodes[sick].Name, p.Nodes[sick].Problem)
	case p.Paused != "" || p.HeldBy != "":
		return errors.New("the cluster is paused, or held by a pull request")
	}
	return nil
}
