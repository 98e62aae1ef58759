package pullrequest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
)

// The judge reads only what a person sees, and knows only the deeds.

var (
	hiddenText  = regexp.MustCompile(`(?s)<!--.*?-->`)
	clusterLine = regexp.MustCompile("(?m)^- `([a-c])`: \\*\\*([a-z ]+)\\*\\*\\. (.*)$")
	checkClause = regexp.MustCompile(`^([a-z ]+?):? ([a-c](?:, [a-c])*)$`)
)

type readLine struct{ verdict, rest string }

func linesIn(text string) map[string]readLine {
	lines := map[string]readLine{}
	for _, match := range clusterLine.FindAllStringSubmatch(text, -1) {
		lines[match[1]] = readLine{match[2], match[3]}
	}
	return lines
}

// clausesIn maps each cluster that a check names to the words before it.
func clausesIn(status forge.Status) map[string]string {
	clauses := map[string]string{}
	for clause := range strings.SplitSeq(strings.ToLower(status.Description), "; ") {
		if match := checkClause.FindStringSubmatch(clause); match != nil && match[1] != "since unlocked" {
			for name := range strings.SplitSeq(match[2], ", ") {
				clauses[name] = match[1]
			}
		}
	}
	return clauses
}

// written sees each text on its way to the forge, or to a log.
func (s *story) written(text string, private bool) {
	if strings.Contains(text, secretMarker) || (!private && strings.Contains(text, nodeLog)) {
		s.t.Errorf("a public place got a secret or a log:\n%s\nafter:\n%s", text, strings.Join(s.events, "\n"))
	}
}

// texts returns the visible part of our comments that have all the phrases.
func (s *story) texts(p *storyPull, phrases ...string) (texts []string) {
	for _, c := range s.forge.comments[p.number] {
		text := hiddenText.ReplaceAllString(c.Body, "")
		lacks := func(phrase string) bool { return !strings.Contains(text, phrase) }
		if c.Author == hosting.Bot && !slices.ContainsFunc(phrases, lacks) {
			texts = append(texts, text)
		}
	}
	return texts
}

func (s *story) deedsWith(matches func(*deed) bool) []*deed {
	return slices.DeleteFunc(slices.Clone(s.fleet.deeds), func(d *deed) bool { return !matches(d) })
}

func (s *story) busy(cluster string) bool {
	return slices.ContainsFunc(s.fleet.deeds, func(d *deed) bool {
		return d.fate == fateGoing && (cluster == "" || d.cluster == cluster)
	})
}

// awaitsNextJob is true for a cluster whose CI job was killed, while the next job is busy with a cluster before it.
func (s *story) awaitsNextJob(cluster string) bool {
	deeds := s.deedsWith(func(d *deed) bool { return d.cluster == cluster && d.begun })
	return s.dataDir == "" && s.busy("") && len(deeds) > 0 && deeds[len(deeds)-1].fate == fateCut
}

func (s *story) judge() {
	for _, p := range s.pulls {
		faults := slices.Concat(s.judgeReplies(p), s.judgeHeadChecks(p), s.judgeReleases(p))
		if s.pull(p).State == forge.Merged {
			faults = append(faults, s.judgeMerged(p)...)
		}
		if len(faults) == 0 {
			continue
		}
		var deeds []string
		for _, d := range s.deedsWith(func(d *deed) bool { return d.begun }) {
			deeds = append(deeds,
				fmt.Sprintf("%s at %.12s %v by %q: %s", d.cluster, d.commit, d.changed, d.asker, d.fate))
		}
		s.t.Errorf("FAULT on #%d: %s\n\nEvents:\n%s\n\nRollouts:\n%s\n\nComments:\n%s", p.number,
			strings.Join(faults, "\n"), strings.Join(s.events, "\n"), strings.Join(deeds, "\n"),
			strings.Join(s.texts(p), "=====\n"))
		return
	}
}

// faults collects what is not so.
type faults []string

func (f *faults) unless(holds bool, format string, args ...any) {
	if !holds {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

// judgeReplies holds each apply's reply to its own deeds, and looks for the plan that was applied.
func (s *story) judgeReplies(p *storyPull) (f faults) {
	for asker := range p.askers {
		deeds := s.deedsWith(func(d *deed) bool { return d.asker == asker })
		replies := s.texts(p, "Asked for by `"+asker+"`")
		if len(replies) != 1 {
			f.unless(len(replies)+len(deeds) == 0, "the apply of %s has %d replies", asker, len(replies))
			continue
		}
		reply, lines := replies[0], linesIn(replies[0])
		going := strings.HasPrefix(reply, "### Applying")
		f.unless(!going || s.busy(""), "the reply to %s says applying, and nothing runs", asker)
		for _, d := range deeds {
			f.unless(lines[d.cluster].verdict != "", "the reply to %s has no line for %s", asker, d.cluster)
			if d.begun {
				shown := slices.ContainsFunc(s.texts(p, append([]string{"```diff"}, d.changed...)...),
					func(text string) bool { return strings.Contains(text, "`"+asker+"`") })
				f.unless(shown, "the plan that %s applied to %s is gone", asker, d.cluster)
			}
			if d.fate == fateFailed {
				f.unless(strings.Count(reply, nodeError) == 1, "the reply to %s does not tell its failure once", asker)
			}
			if !going {
				_, holds, _ := strings.Cut(reply, "put a hold on")
				f.unless(strings.Contains(holds, "`"+d.cluster+"`") == (d.begun && d.holder != ""),
					"the reply to %s is wrong about its hold on %s", asker, d.cluster)
			}
		}
		for name, line := range lines {
			allowed := []string{"not started"}
			if going && s.busy(name) {
				allowed = append(allowed, "waiting")
			}
			if i := slices.IndexFunc(deeds, func(d *deed) bool { return d.cluster == name }); i >= 0 {
				allowed = verdictsFor(deeds[i])
			}
			f.unless(slices.Contains(allowed, line.verdict),
				"the reply to %s says %q of %s, and should say %q", asker, line.verdict, name, allowed)
			f.unless(line.verdict != "applying" || strings.Contains(line.rest, nodeAwaited),
				"the reply to %s does not say what %s awaits", asker, name)
		}
	}
	return f
}

func verdictsFor(d *deed) []string {
	switch {
	case d.fate == fateGoing:
		return []string{"applying"}
	case d.fate == fateFailed:
		return []string{"failed"}
	case d.fate == fateCut:
		return []string{"interrupted"}
	case d.fate == fateDone && d.begun:
		return []string{"applied"}
	case d.fate == fateDone:
		// A run without steps leaves nothing in the history, so a kill can lose it.
		return []string{"no changes", "not started"}
	}
	return []string{"not started"}
}

// judgeHeadChecks holds the check of each head that was applied before the merge.
func (s *story) judgeHeadChecks(p *storyPull) (f faults) {
	heads := map[string]map[string]fate{}
	for _, d := range s.deedsWith(func(d *deed) bool { return p.askers[d.asker] != 0 && d.holder != "" }) {
		if heads[d.commit] == nil {
			heads[d.commit] = map[string]fate{}
		}
		// Only a run that finishes ends a failure.
		fates := heads[d.commit]
		if d.fate == fateDone || (d.begun && fates[d.cluster] != fateFailed) {
			fates[d.cluster] = d.fate
		}
	}
	for head, fates := range heads {
		status, clauses := s.forge.checks[head], clausesIn(s.forge.checks[head])
		f.unless(status.State != forge.Pending || s.busy(""), "the check of %.12s is pending, and nothing runs", head)
		for _, name := range s.names {
			fate, said := fates[name], clauses[name]
			right := map[string]bool{
				"": fate == "", "not started on": fate == "" || fate == fateDone, "failed on": fate == fateFailed,
				"applied to": fate == fateDone, "no changes on": fate == fateDone, "interrupted on": fate == fateCut,
				"applying to": fate == fateGoing, "waiting on": s.busy(name),
			}[said]
			f.unless(right, "the check of %.12s says %q of %s, which is %q: %v", head, said, name, fate, status)
			f.unless(fate != fateFailed || status.State == forge.Failure,
				"%s failed, and its check is %v", name, status)
			f.unless(fate == "" || fate == fateDone || status.State != forge.Success,
				"%s is %s, and its check is %v", name, fate, status)
		}
	}
	return f
}

func (s *story) judgeReleases(p *storyPull) (f faults) {
	for _, name := range s.names {
		holder := fmt.Sprintf("%s#%d", s.config.Repository, p.number)
		said := len(s.texts(p, "- `"+name+"`: **released**"))
		f.unless(said <= s.fleet.releases[[2]string{holder, name}], "%s was not released %d times", name, said)
	}
	return f
}

// fortune is what runs did with a merged value on one cluster.
type fortune struct {
	// applied and failed are what the report must tell. They are of the branch's runs while that had the value, up to
	// the first that finished.
	applied, failed bool
	// everApplied and everFailed are what it may tell. They take in the runs of pull requests too.
	everApplied, everFailed bool
	// anyDone is true once any run has finished since the merge, and sawRevert once one has looked past the revert.
	anyDone, sawRevert bool
}

func (s *story) fortuneOf(p *storyPull, cluster string) (f fortune) {
	revertedAt, lasted := slices.Index(s.forge.branch, p.revertedBy), p.mergedAt
	for lasted < len(s.forge.branch) && s.forge.trees[s.forge.branch[lasted]][p.file] == labelFile(p.file, p.value) {
		lasted++
	}
	for _, d := range s.deedsWith(func(d *deed) bool { return d.cluster == cluster }) {
		at, wanted := slices.Index(s.forge.branch, d.commit), slices.Contains(d.values, p.value)
		othersFailure := f.everApplied && d.fate == fateFailed
		if at >= p.mergedAt && at < lasted && !f.applied && !othersFailure {
			f.applied, f.failed = d.fate == fateDone, f.failed || d.fate == fateFailed
		}
		// The run of a commit that rewrites a value which still waits is the one that it gets.
		// That commit may be the head of a pull request, which was branched off after the rewrite.
		hasRewrite := func(later *storyPull) bool { return later.rewrites(p) && slices.Contains(d.values, later.value) }
		rewrites := !f.applied && s.rewritten(p) && (at >= lasted || slices.ContainsFunc(s.pulls, hasRewrite))
		f.everFailed = f.everFailed || (d.fate == fateFailed && (wanted || rewrites))
		f.everApplied = f.everApplied || (d.fate == fateDone && wanted)
		f.anyDone = f.anyDone || (d.fate == fateDone && (at < 0 || at >= p.mergedAt))
		f.sawRevert = f.sawRevert || (revertedAt >= 0 && at >= revertedAt)
	}
	return f
}

// rewritten is true once a later pull request has given the file another value.
func (s *story) rewritten(p *storyPull) bool {
	return slices.ContainsFunc(s.pulls, func(later *storyPull) bool { return later.rewrites(p) })
}

func (p *storyPull) rewrites(earlier *storyPull) bool {
	return p.file == earlier.file && p.mergedAt > earlier.mergedAt
}

func (s *story) judgeMerged(p *storyPull) (f faults) {
	if p.reviewed.ID != 0 {
		kept := func(c forge.Comment) bool { return c.ID == p.reviewed.ID && c.Body == p.reviewed.Body }
		applied := len(s.texts(p, "asked for this plan", p.value)) > 0
		f.unless(applied || slices.ContainsFunc(s.forge.comments[p.number], kept), "the reviewed plan is gone")
	}
	reports := s.texts(p, "Merged into")
	if len(reports) != 1 {
		f.unless(len(reports) == 0 && s.busy(""), "it has %d reports of its merge", len(reports))
		return f
	}
	lines, status := linesIn(reports[0]), s.forge.checks[s.pull(p).MergeCommit]
	clauses, allWell := clausesIn(status), true
	f.unless(len(lines) <= len(s.affected(p)), "it has a line for a cluster that it does not change")
	for _, name := range s.affected(p) {
		is, line := s.fortuneOf(p, name), lines[name]
		switch line.verdict {
		case "applied", "no changes":
			f.unless(is.everApplied, "%s is said to have a change that no run applied", name)
		case "failed":
			f.unless(is.everFailed, "%s is said to have failed, and has not", name)
		case "reverted":
			f.unless(p.revertedBy != "", "%s is said to be reverted, and is not", name)
		case "superseded":
			f.unless(s.rewritten(p) && is.anyDone, "%s is said to be superseded, and is not", name)
		case "applying":
			f.unless(s.busy(name) || s.awaitsNextJob(name), "%s is said to be applying, and nothing runs", name)
		case "waiting", "interrupted":
			f.unless(strings.Contains(line.rest, ": `"), "%s is %s, and does not say why", name, line.verdict)
		case "not started":
			f.unless(s.busy(""), "%s has not started, and nothing keeps it", name)
		default:
			f.unless(false, "%s has the line %q", name, line)
		}
		settled := slices.Contains([]string{"applied", "no changes", "reverted", "superseded"}, line.verdict)
		f.unless(settled || !is.applied || s.rewritten(p),
			"%s has the change, and is said to be %s", name, line.verdict)
		f.unless(!is.failed || strings.Contains(line.verdict+line.rest, "failed"), "the failure on %s is erased", name)
		f.unless(!is.failed || strings.Contains(reports[0], nodeError), "the report of the failure on %s is gone", name)
		f.unless(!is.failed || is.everApplied || (status.State == forge.Failure && clauses[name] == "failed on"),
			"%s failed, and its check is %v", name, status)
		f.unless(clauses[name] != "failed on" || is.everFailed, "%s has not failed, and its check is %v", name, status)
		f.unless(clauses[name] != "applied to" || is.everApplied,
			"%s lacks the change, and its check is %v", name, status)
		if is.sawRevert && !s.rewritten(p) && !s.busy("") {
			f.unless(strings.Contains(line.rest, "Reverted by `"+p.revertedBy[:12]),
				"%s does not name its revert", name)
		}
		allWell = allWell && settled
	}
	f.unless(allWell == (status.State == forge.Success), "its check is %v, and its lines are %v", status, lines)
	return f
}
