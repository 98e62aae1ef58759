package report

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func wantParts(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Count(got, part) != 1 {
			t.Errorf("want %q once in\n%s", part, got)
		}
	}
}

func darkPlan(problems ...string) *plan.Plan {
	p := &plan.Plan{Name: "lab", ID: "1a2b3c"}
	for i, problem := range problems {
		n := plan.Node{Name: fmt.Sprint("cp", i+1), Address: fmt.Sprint("192.0.2.", i+1), Problem: problem}
		p.Nodes = append(p.Nodes, n)
		p.Blockers = append(p.Blockers, plan.Blocker{
			Name: "unreachable", Target: n.Name, Hint: "mend it",
			Message: fmt.Sprintf("%s cannot be read at %s: %s", n.Name, n.Address, problem),
		})
	}
	return p
}

func TestOneCauseOnManyNodesIsOneBlocker(t *testing.T) {
	plans := []*plan.Plan{darkPlan("refused", "no route", "refused", "refused")}
	// With no node to plan for, --allow would lead nowhere.
	wantExactly(t, Command{}.plansText(plans, nil, true), `
lab: 2 blockers

Blockers
  unreachable on cp1, cp3, cp4: cp1 cannot be read at 192.0.2.1: refused (likewise the other 2)
    hint: mend it
  unreachable on cp2: cp2 cannot be read at 192.0.2.2: no route
    hint: mend it
`)
	wantParts(t, statusText(plans, nil), "lab: unknown (2 blockers)", "no route", "(unreachable on cp2): mend it")
}

func TestAllowIsAdvisedAsAWholeCommandThatWorksWhereItIsRead(t *testing.T) {
	p := samplePlan()
	p.Blockers = []plan.Blocker{{Name: "cni", Message: "a"}, {Name: "quorum", Message: "b"}}
	plans := []*plan.Plan{p}
	const flags = " --allow cni --allow quorum"
	restore := Command{Verb: "restore", Args: []string{"--snapshot", "it's here"}}
	diff := shown(t, func(w *strings.Builder) error { return Diff(w, "text", plans) })
	wantParts(t, diff, "gitopsctl apply lab"+flags)
	wantParts(t, restore.plansText(plans, nil, true), `gitopsctl restore lab --snapshot 'it'\''s here'`+flags)
	wantParts(t, Markdown(plans, Options{Footer: "a comment"}), "`gitopsctl plan lab"+flags+"`")

	p.Steps[0].Action = plan.Bootstrap
	wantParts(t, Markdown(plans, Options{Footer: "a comment"}), "`gitopsctl plan lab --bootstrap"+flags+"`")
	p.Blockers[1].Final = true
	if got := restore.plansText(plans, nil, true); strings.Contains(got, "anyway") {
		t.Errorf("a command is advised although the plan would stay blocked:\n%s", got)
	}
	p.Blockers = nil
	wantParts(t, Markdown(plans, Options{command: Command{Args: []string{"--node", "cp1"}}}),
		"`gitopsctl apply lab --node cp1 --plan 1a2b3c`")
}

func TestAShortenedCommentSendsItsReaderToATerminal(t *testing.T) {
	p := samplePlan()
	options := Options{Limit: 400, Footer: "a comment", Base: strings.Repeat("cd", 20)}
	wantParts(t, Markdown([]*plan.Plan{p}, options), "run `gitopsctl plan lab` at a terminal")
	p.ID = ""
	wantParts(t, Markdown([]*plan.Plan{p}, options), "run `gitopsctl diff --base cdcdcdcdcdcd lab` at a terminal")
}

func TestOnce(t *testing.T) {
	shared, other := errors.New("p.yaml:1: wrong\n  hint: mend it"), errors.New("q.yaml:1: wrong\n  hint: mend it")
	got := Once(errors.Join(shared, io.EOF, shared, errors.New("r.yaml:2: wrong\n  hint: mend it"), other, io.EOF))
	wantExactly(t, got.Error(), `
p.yaml:1: wrong
  hint: mend it
EOF
r.yaml:2: wrong
q.yaml:1: wrong
  hint: mend it`)
	if !errors.Is(got, other) || Once(nil) != nil {
		t.Error("the error is no longer the same")
	}
}

var colourCode = regexp.MustCompile("\x1b\\[[0-9;]+m")

func TestColours(t *testing.T) {
	wantParts(t, statusText([]*plan.Plan{darkPlan("refused")}, terminalColours),
		"\x1b[33munknown\x1b[0m", "\x1b[31munreachable: refused\x1b[0m")
	failure := plan.Failure{Action: plan.Configure, Target: "cp1"}
	wantParts(t, terminalColours.failures([]plan.Failure{failure}), "\x1b[1;31m"+FailureTitle(failure)+"\x1b[0m\n")
}
