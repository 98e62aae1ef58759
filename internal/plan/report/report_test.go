package report

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func samplePlan() *plan.Plan {
	pods := plan.Change{Op: plan.Changed, Path: "machine.kubelet.extraArgs.max-pods", Before: "110", After: "250"}
	env := plan.Change{
		Op: plan.Added, Path: "machine.env.A", After: plan.Masked, Sensitive: true, Note: "needs a reboot",
	}
	p := &plan.Plan{
		Name: "lab", ID: "1a2b3c", Revision: strings.Repeat("ab", 20), Warnings: []string{"mind the gap"},
		NotBefore: time.Date(2030, 1, 5, 2, 0, 0, 0, time.UTC),
	}
	for _, name := range []string{"cp2", "cp1", "w1", "w2"} {
		s := plan.Step{
			Action: plan.Upgrade, Target: name, Role: "worker", Reboot: true, Drain: true, Summary: "Talos v1 to v2",
			Changes: []plan.Change{pods},
		}
		if name[0] == 'c' {
			s.Role, s.Snapshot, s.Changes = "controlplane", name == "cp2", []plan.Change{env, pods}
		}
		p.Steps = append(p.Steps, s)
	}
	p.Steps = append(p.Steps, plan.Step{
		Action: plan.Prune, Target: "apps", Changes: []plan.Change{{Op: plan.Removed, Path: "ConfigMap/apps/old"}},
	})
	return p
}

func shown(t *testing.T, show func(*strings.Builder) error) string {
	t.Helper()
	var out strings.Builder
	if err := show(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func wantExactly(t *testing.T, got, want string) {
	t.Helper()
	if want = strings.ReplaceAll(strings.TrimPrefix(want, "\n"), "´", "`"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestText(t *testing.T) {
	p := samplePlan()
	for _, node := range []string{"cp1", "cp2"} {
		p.Blockers = append(p.Blockers,
			plan.Blocker{Name: "cni", Target: node, Message: "the CNI changes", Hint: "do not"})
	}
	wantExactly(t, shown(t, func(w *strings.Builder) error {
		return Command{}.Write(w, "text", []*plan.Plan{p, {Name: "quiet"}})
	}), `
lab: 1 blocker, 4 nodes change, 4 upgrades, 1 removal, 4 reboots

Blockers
  cni on cp1, cp2: the CNI changes
    hint: do not
    to go ahead anyway: gitopsctl apply lab --allow cni

Removals
  - ConfigMap/apps/old

cp1, cp2, w1, w2
  ~ machine.kubelet.extraArgs.max-pods: 110 → 250

cp1, cp2
  + machine.env.A: (sensitive value changed)  (needs a reboot)

Steps
  1. upgrade 2 control planes (cp2, cp1) one at a time, then 2 workers (w1, w2): `+
		`Talos v1 to v2 (etcd snapshot first, drain, reboot)
  2. prune apps

Warnings
  mind the gap

Notes
  Disruptive steps wait for the window that opens Sat 5 Jan 02:00 UTC

Plan ID: 1a2b3c

quiet: no changes
`)
}

func TestMarkdown(t *testing.T) {
	wantExactly(t, Markdown([]*plan.Plan{samplePlan()}, Options{}), `
### lab: 4 nodes change, 4 upgrades, 1 removal, 4 reboots

**Removes:** ´ConfigMap/apps/old´

´´´diff
@@ cp1, cp2, w1, w2 @@
! machine.kubelet.extraArgs.max-pods: 110 → 250
@@ cp1, cp2 @@
+ machine.env.A: (sensitive value changed)  (needs a reboot)
´´´

**Steps**
1. upgrade 2 control planes one at a time, then 2 workers: Talos v1 to v2 (etcd snapshot first, drain, reboot)
2. prune apps

**Warnings:** mind the gap

**Notes:** Disruptive steps wait for the window that opens Sat 5 Jan ´02:00´ UTC

Plan ´1a2b3c´ of commit ´abababababab´. To apply exactly this: ´gitopsctl apply lab --plan 1a2b3c´
`)
}

func TestOrderJoinsComponentsThatMoveAlike(t *testing.T) {
	p := &plan.Plan{}
	for _, component := range []string{"apiserver", "scheduler"} {
		for _, node := range []string{"cp1", "cp2"} {
			p.Steps = append(p.Steps, plan.Step{
				Action: plan.UpgradeKubernetes, Target: node, Role: "controlplane", Summary: component + " v1 to v2",
				Move: plan.Move{Component: component, From: "v1", To: "v2"},
			})
		}
	}
	wantExactly(t, strings.Join(Order(p, false), "\n"),
		"upgrade Kubernetes on 2 control planes one at a time: apiserver, then scheduler v1 to v2")

	// Summaries that only end alike are no move.
	p.Steps = []plan.Step{
		{Action: plan.Restart, Target: "app", Summary: "first of two"},
		{Action: plan.Restart, Target: "app", Summary: "second of two"},
	}
	wantExactly(t, strings.Join(Order(p, false), "\n"), "restart app: first of two\nrestart app: second of two")
}

func TestOnlyABlockerThatCanBeLiftedOffersAllow(t *testing.T) {
	for _, c := range []struct {
		id          string
		final, want bool
	}{{"1a2b3c", false, true}, {"1a2b3c", true, false}, {"", false, false}} {
		plans := []*plan.Plan{{Name: "lab", ID: c.id, Blockers: []plan.Blocker{
			{Name: "cni", Message: "the CNI changes", Hint: "think before any --allow", Final: c.final},
		}}}
		for _, got := range []string{Command{}.plansText(plans, nil, true), Markdown(plans, Options{})} {
			if strings.Contains(got, "--allow cni") != c.want || !strings.Contains(got, "think before") {
				t.Errorf("%+v:\n%s", c, got)
			}
		}
	}
}

func TestLongValuesAndNotes(t *testing.T) {
	const site, note = "https://downloads.example.test/releases/download/", "has no effect until a reinstall"
	p := &plan.Plan{Steps: []plan.Step{{Target: "app", Changes: []plan.Change{
		{Op: plan.Changed, Path: "url", Before: site + "v1.3.0/all.yaml", After: site + "v1.6.1/all.yaml", Note: note},
		{Op: plan.Changed, Path: "text", Before: "a", After: "b\nc\nd\ne", Note: note},
		{Op: plan.Added, Path: "CustomResourceDefinition/widgets.example.test", After: "v1"},
		{Op: plan.Changed, Path: "wide", Before: site + site + "v1/all.yaml", After: site + site + "v2/all.yaml"},
	}}}}
	var got strings.Builder
	for _, line := range Groups(p, Layout{ValueLines: 2, Narrow: true})[0].Lines {
		got.WriteString(line.Mark + " " + line.Text + "\n")
	}
	wantExactly(t, got.String(), `
~ url: `+site+`{v1.3.0 → v1.6.1}/all.yaml
~ text:
-   a
+   b
+   c
    (2 more lines)
    (these 2: `+note+`)
+ CRD/widgets.example.test: v1
~ wide:
~   `+site+site+`{v1 → v2}/all.yaml
`)
}

func TestJSONHasNoNullLists(t *testing.T) {
	plans := []*plan.Plan{{Name: "a"}, {Name: "b", Steps: []plan.Step{{Action: plan.Reboot, Target: "cp1"}}}}
	got := strings.Join(strings.Fields(shown(t, func(w *strings.Builder) error { return Diff(w, "json", plans) })), "")
	wantExactly(t, got, `{"formatVersion":1,"clusters":[{"name":"a","id":"","blockers":[],"warnings":[],"steps":[]},`+
		`{"name":"b","id":"","blockers":[],"warnings":[],`+
		`"steps":[{"action":"reboot","target":"cp1","reboot":false,"changes":[]}]}]}`)
	if (Command{}).Write(&strings.Builder{}, "yaml", plans) == nil {
		t.Error("an unknown format is accepted")
	}
}

func TestStatus(t *testing.T) {
	p := &plan.Plan{Name: "lab", Paused: "maintenance", Nodes: []plan.Node{
		{
			Name: "cp1", Role: "controlplane", Address: "a", Reachable: true, Healthy: true, InSync: true,
			Version: "v1", KubernetesVersion: "v2",
		},
		{Name: "w1", Role: "worker", Address: "b", Problem: "no route"},
	}}
	wantExactly(t, shown(t, func(w *strings.Builder) error { return Status(w, "text", []*plan.Plan{p}) }), `
lab: out of sync
  NODE  ROLE          ADDRESS  VERSION  KUBERNETES  CONFIG   HEALTH
  cp1   controlplane  a        v1       v2          in sync  healthy
  w1    worker        b        -        -           unknown  unreachable: no route
  The cluster is paused: maintenance
`)

	p.Paused, p.Nodes[0].CertificateExpiry = "", time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	wantExactly(t, shown(t, func(w *strings.Builder) error { return Status(w, "text", []*plan.Plan{p}) }), `
lab: out of sync
  NODE  ROLE          ADDRESS  VERSION  KUBERNETES  CERTIFICATES      CONFIG   HEALTH
  cp1   controlplane  a        v1       v2          until 2030-01-02  in sync  healthy
  w1    worker        b        -        -           -                 unknown  unreachable: no route
`)
}

func TestResult(t *testing.T) {
	r := &plan.Result{
		Plan: samplePlan(), Outcomes: []plan.Outcome{plan.Done, plan.Done, plan.Failed}, Error: "w1 did not come back",
	}
	wantExactly(t, Result(r), `
lab: failed, 2 of 5 steps done
  Done:        upgrade cp2, cp1
  Failed:      upgrade w1
  Not reached: upgrade w2; prune apps
`)
}

func TestLimitCutsDetailFirst(t *testing.T) {
	var plans []*plan.Plan
	for i := range 20 {
		p := samplePlan()
		for j := range 300 {
			p.Steps[0].Changes = append(p.Steps[0].Changes,
				plan.Change{Op: plan.Added, Path: fmt.Sprint("path", j), After: strings.Repeat("é\n", 50)})
		}
		p.Name = fmt.Sprint("cluster", i)
		plans = append(plans, p)
	}
	for limit, keeps := range map[int]string{
		65536: "@@ cp2 @@", 9000: "one at a time", 2000: "#### cluster19: 4 nodes", 400: "clusters are not shown",
	} {
		got := Markdown(plans, Options{Limit: limit, Footer: "the footer"})
		for _, want := range []string{keeps, "### 80 nodes change", "Shortened to fit", "\n\nthe footer\n"} {
			if len(got) > limit || !strings.Contains(got, want) || strings.Count(got, "```")%2 != 0 {
				t.Errorf("limit %d: want %q in %d bytes:\n%.2000s", limit, want, len(got), got)
			}
		}
	}
}

// prose returns what a Markdown parser would not take for code.
func prose(markdown string) string {
	var out strings.Builder
	ticks := regexp.MustCompile("`+")
	open := ""
	for line := range strings.Lines(markdown) {
		line = strings.TrimPrefix(line, "> ")
		run := ticks.FindString(line)
		switch bare := strings.TrimSpace(line); {
		case open != "":
			if bare == run && len(run) >= len(open) {
				open = ""
			}
		case len(run) >= 3 && strings.HasPrefix(bare, run) && strings.Count(line, "`") == len(run):
			open = run
		default:
			span, from := "", 0
			for _, at := range ticks.FindAllStringIndex(line, -1) {
				switch span {
				case "":
					out.WriteString(line[from:at[0]])
					span, from = line[at[0]:at[1]], at[0]
				case line[at[0]:at[1]]:
					span, from = "", at[1]
				}
			}
			out.WriteString(line[from:])
		}
	}
	return out.String() + open
}

func TestUsersTextStaysText(t *testing.T) {
	pieces := []string{
		"@all", "#1", "!2", "<b>", "[a](b)", "`", "```", "\n", "\r", " ", "/close", "\x1b[2J", "\u202e", "\u009b", "|",
		"\\", "www.a.test", "(", ":", "x", "\x1b[31m",
	}
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 8).Draw(t, "pieces"), "")
	})
	markup, control := regexp.MustCompile("@|#1|!2|<|\\]|`|\\\\|www"), regexp.MustCompile("[\r\x1b\u202e\u009b]")
	rapid.Check(t, func(t *rapid.T) {
		s := text.Draw(t, "text")
		step := plan.Step{
			Action: plan.Configure, Target: s, Role: "worker", Summary: s,
			Changes: []plan.Change{{Path: s, Before: s, After: s, Note: s}},
		}
		p := &plan.Plan{
			Name: s, ID: s, Paused: s, HeldBy: s, Warnings: []string{s, s},
			Blockers: []plan.Blocker{{Name: s, Target: s, Message: s, Hint: s}},
			Steps:    []plan.Step{step, {Action: plan.Prune, Target: s}}, Nodes: []plan.Node{{Name: s, Problem: s}},
		}
		plans, result := []*plan.Plan{p, p}, &plan.Result{Plan: p, Error: s}
		failures := []plan.Failure{{
			Target: s, Summary: s, Error: s, Unwell: []plan.Component{{Node: s, Name: s, State: s, Log: []string{s}}},
			Suspects: step.Changes, Aftermath: plan.Aftermath{Why: s}, Next: []plan.NextStep{{Text: s, Command: s}},
		}}
		markdown := Markdown(plans, Options{}) + "\n" + statusMarkdown(plans) + "\n" + FailuresMarkdown(failures, 0)
		if found := markup.FindString(prose(markdown)); found != "" || strings.Contains(markdown, "\n/") {
			t.Fatalf("%q is live in\n%s", found, markdown)
		}
		text := func(colours palette) string {
			var progress strings.Builder
			narrator := NewNarrator(&progress)
			narrator.colours = colours
			narrator.Watch(plan.Run{Steps: []plan.RunStep{{Target: s}}, Events: []plan.Event{{Message: s}}})
			return Command{Args: []string{s}}.plansText(plans, colours, true) + statusText(plans, colours) +
				colours.failures(failures) + progress.String()
		}
		if got := colourCode.ReplaceAllString(text(terminalColours), ""); got != text(nil) {
			t.Fatalf("colours change more than the colour of %q: %q", text(nil), got)
		}
		all := markdown + text(nil) + Result(result) + Progress(plan.Event{Target: s, Message: s})
		if control.MatchString(all) {
			t.Fatalf("a control character is in %q", all)
		}
	})
}
