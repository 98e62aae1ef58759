package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// strangerReplies is how often someone without rights is answered on one pull request.
// More would let anyone use up our rate limit.
const strangerReplies = 5

const (
	replySubject = "reply "
	// appliedNothing is the note of a reply whose command took no hold.
	appliedNothing = "applied=false"
)

// errNotThisJob leaves an apply, and the commands after it, to the job of a comment.
var errNotThisJob = errors.New("the forge may cancel this job, and never cancels a comment's")

// postedCommand is a comment that holds a command.
type postedCommand struct {
	command
	comment forge.Comment
	// invalid is why the command could not be parsed.
	invalid error
	// earlier counts the author's commands before this one.
	earlier int
}

func (c postedCommand) subject() string { return fmt.Sprint(replySubject, c.comment.ID) }

// sync brings one pull request up to date: its commands in order, then its hold or its plan.
// It is safe to call at any time, and again after any failure.
func (s *Service) sync(ctx context.Context, number int) error {
	return s.try(func() error { return s.catchUp(ctx, number) }, "pullRequest", number)
}

func (s *Service) catchUp(ctx context.Context, number int) error {
	if err := s.identify(ctx); err != nil {
		return err
	}
	pr, err := s.forge.PullRequest(ctx, number)
	if err != nil {
		return err
	}
	// Another branch's policy would be for its pusher to write.
	if pr.Branch != s.host.Branch && len(s.store.get(number).Holds) == 0 {
		return nil
	}
	t, err := s.readThread(ctx, number)
	if err != nil {
		return err
	}
	if err := s.closeCutOff(ctx, t); err != nil {
		return err
	}
	for _, posted := range s.newCommands(t) {
		if s.stopping() {
			return nil
		}
		if err := s.runOnce(ctx, t, posted); errors.Is(err, errNotThisJob) {
			s.host.Log.Info("left a command", "pullRequest", number, "comment", posted.comment.ID, "reason", err)
			break
		} else if err != nil {
			return err
		}
		if pr, err = s.forge.PullRequest(ctx, number); err != nil {
			return err
		}
	}
	if !s.isOpen(pr) {
		return s.closed(ctx, t, pr)
	}
	return s.refresh(ctx, t, pr)
}

// isOpen takes a pull request that was aimed at another branch for a closed one.
func (s *Service) isOpen(pr forge.PullRequest) bool {
	return pr.State == forge.Open && pr.Branch == s.host.Branch
}

func (s *Service) stopping() bool {
	select {
	case <-s.stop:
		return true
	default:
		return false
	}
}

// newCommands returns the commands that are not known to be finished.
func (s *Service) newCommands(t *thread) []postedCommand {
	m, counts := s.store.get(t.number), map[string]int{}
	var commands []postedCommand
	for _, c := range t.comments {
		parsed, err := parseCommand(c.Body)
		// Whoever can push can edit anyone's comment, and the author's name stays on it.
		// But on GitLab our own reaction looks like an edit.
		edited := (c.Edited || s.wakeups.wasEdited(c.ID)) && m.Claimed != commentDigest(c)
		if errors.Is(err, errNoCommand) {
			continue
		}
		if m.Commands[c.ID] != finished && !edited {
			posted := postedCommand{command: parsed, comment: c, invalid: err, earlier: counts[c.Author]}
			commands = append(commands, posted)
		}
		counts[c.Author]++
	}
	return commands
}

func (s *Service) advance(number int, posted postedCommand, to stage) error {
	return s.store.update(number, func(m *memory) {
		m.Commands[posted.comment.ID], m.Claimed, m.Conclusion = to, commentDigest(posted.comment), nil
	})
}

func commentDigest(c forge.Comment) string { return digest(fmt.Sprint(c.ID), c.Body) }

// runOnce runs a command at most once, and leaves it to be tried again if it could not start.
func (s *Service) runOnce(ctx context.Context, t *thread, posted postedCommand) error {
	if mine, err := s.claim(ctx, t, posted); err != nil || !mine {
		return err
	}
	s.host.Log.Info("command", "pullRequest", t.number,
		"author", posted.comment.Author, "verb", posted.verb, "comment", posted.comment.ID)
	succeeded, err := s.run(ctx, t, posted)
	if err != nil {
		return err
	}
	if err := s.advance(t.number, posted, finished); err != nil {
		return err
	}
	if !succeeded {
		s.failed.Store(true)
	}
	s.react(ctx, t.number, posted.comment.ID, succeeded)
	return nil
}

// react shows how a command has ended.
func (s *Service) react(ctx context.Context, number int, comment int64, succeeded bool) {
	reaction := forge.Refused
	if succeeded {
		reaction = forge.Succeeded
	}
	if err := s.forge.React(ctx, number, comment, reaction); err != nil {
		s.host.Log.Warn("cannot react to a command", "pullRequest", number, "error", err)
	}
}

// claim acknowledges a command, unless that was done by a process whose memory we lack. Only our
// own account can add or remove our reaction, and all that it can do is keep a command from running.
func (s *Service) claim(ctx context.Context, t *thread, posted postedCommand) (bool, error) {
	if s.store.get(t.number).Commands[posted.comment.ID] == "" {
		skip, err := s.isNoise(ctx, posted)
		if err == nil && !skip {
			var reactors []string
			reactors, err = s.forge.Reactors(ctx, t.number, posted.comment.ID)
			skip = slices.ContainsFunc(reactors, func(login string) bool { return strings.EqualFold(login, s.self) })
		}
		if err != nil {
			return false, err
		}
		if skip {
			return false, s.advance(t.number, posted, finished)
		}
		if s.cancels != nil && posted.verb == verbApply {
			return false, errNotThisJob
		}
		if err := s.advance(t.number, posted, accepted); err != nil {
			return false, err
		}
	}
	return true, s.forge.React(ctx, t.number, posted.comment.ID, forge.Seen)
}

// isNoise reports whether a command is one too many from a stranger.
func (s *Service) isNoise(ctx context.Context, posted postedCommand) (bool, error) {
	if posted.earlier < strangerReplies {
		return false, nil
	}
	p, err := s.branch(ctx)
	if err != nil {
		return false, err
	}
	known, err := listed(ctx, s.forge, p.policy.planners(), posted.comment.Author)
	return !known, err
}

// run answers a command. An error means that it is to be run again.
func (s *Service) run(ctx context.Context, t *thread, posted postedCommand) (succeeded bool, err error) {
	switch m := s.store.get(t.number); {
	case m.Conclusion != nil && m.Claimed == commentDigest(posted.comment):
		return m.Conclusion.Succeeded, s.conclude(ctx, t, posted.subject(), *m.Conclusion)
	case m.Commands[posted.comment.ID] == writing:
		return s.interrupted(ctx, t, posted)
	case posted.invalid != nil:
		refusal := refusalText(posted.comment.Author, []string{code(posted.invalid.Error())})
		return false, t.reply(ctx, posted, refusal+"\n\n"+helpText)
	case posted.verb == verbHelp:
		return true, t.reply(ctx, posted, helpText)
	}
	// An earlier command may have taken an hour.
	pr, err := s.forge.PullRequest(ctx, t.number)
	if err != nil {
		return false, err
	}
	p, err := s.propose(ctx, pr)
	if err != nil {
		return false, err
	}
	switch posted.verb {
	case verbPlan:
		return s.plan(ctx, t, p, posted)
	case verbApply:
		return s.apply(ctx, t, p, posted)
	default:
		return s.unlock(ctx, t, p, posted)
	}
}

func (s *Service) refuse(ctx context.Context, t *thread, posted postedCommand, unmet []string) error {
	s.host.Log.Info("refused a command", "pullRequest", t.number, "author", posted.comment.Author, "unmet", unmet)
	return t.reply(ctx, posted, refusalText(posted.comment.Author, unmet))
}

// checkAccess returns what a plan or an apply lacks, of the things that both need.
func (s *Service) checkAccess(
	ctx context.Context, p *proposal, posted postedCommand, list []string,
) (unmet []string, err error) {
	allowed, err := listed(ctx, s.forge, list, posted.comment.Author)
	if !allowed {
		unmet = append(unmet, p.notListed(posted.comment.Author, posted.verb))
	}
	if p.pr.State == forge.Closed || p.pr.Branch != s.host.Branch {
		unmet = append(unmet, "This pull request is closed, or no longer aimed at "+code(s.host.Branch)+".")
	}
	for _, name := range posted.clusters {
		onBranch := p.pr.State == forge.Merged && clusters.Exists(p.after, name) && s.selected(name, p.after)
		if !onBranch && !slices.Contains(p.affected, name) {
			unmet = append(unmet, fmt.Sprintf("This pull request does not affect a cluster named %s.", code(name)))
		}
	}
	return unmet, err
}

// plan runs "gitopsctl plan".
func (s *Service) plan(ctx context.Context, t *thread, p *proposal, posted postedCommand) (bool, error) {
	unmet, err := s.checkAccess(ctx, p, posted, p.policy.planners())
	if err != nil {
		return false, err
	}
	unasked, err := s.plannedUnasked(ctx, p)
	if err != nil {
		return false, err
	}
	// A stranger must not be able to slip in a push between a look at the files and the command.
	last := s.store.get(t.number).Shown
	seen := posted.commit != "" || (last.Head == p.head && posted.comment.ID > last.HeadAfter && s.remembers())
	if !strings.HasPrefix(p.head, posted.commit) || (!unasked && !seen) {
		again := command{verb: verbPlan, clusters: posted.clusters, commit: report.ShortCommit(p.head)}
		unmet = append(unmet, fmt.Sprintf(
			"The head is now %s, which may not be what you read. To plan it, comment %s.",
			commitCode(p.head), code(again.String())))
	}
	if len(unmet) > 0 {
		return false, s.refuse(ctx, t, posted, unmet)
	}
	r, err := s.review(ctx, p, posted.command, p.targets(posted))
	if err != nil {
		return false, err
	}
	return p.obstacle() == "", s.show(ctx, t, r)
}

// targets returns the clusters that a command is about.
func (p *proposal) targets(posted postedCommand) []string {
	if len(posted.clusters) > 0 {
		return posted.clusters
	}
	return p.affected
}

// refresh shows a new plan if the head has moved, or the branch has in a way that matters.
func (s *Service) refresh(ctx context.Context, t *thread, pr forge.PullRequest) error {
	m := s.store.get(t.number)
	if !m.Closed.IsZero() {
		reopen := func(m *memory) { m.Closed, m.Shown = time.Time{}, shown{} }
		if err := s.store.update(t.number, reopen); err != nil {
			return err
		}
		m.Shown = shown{}
	}
	if m.Shown.Head == pr.Head && m.Shown.Checked == s.wakeups.tip() {
		return nil
	}
	p, err := s.propose(ctx, pr)
	if err != nil {
		return err
	}
	// A merge reaches the branch before the forge records it, and must not wipe the plan that was read.
	landed := len(p.affected) == 0 && p.obstacle() == ""
	if m.Shown.Head == p.head && (landed || m.Shown.Inputs == p.inputs()) {
		return s.store.update(t.number, func(m *memory) { m.Shown.Checked = p.base })
	}
	// Without a memory, the comment's marker tells whether it needs redrawing. Nothing else depends on that.
	if !s.remembers() && !s.replan && t.showsPlanOf(p) {
		return nil
	}
	return s.showUnasked(ctx, t, p)
}
