package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

// strangerReplies is how often someone without rights is answered on one pull request.
// More would let anyone use up our rate limit.
const strangerReplies = 5

// order is a comment that holds a command.
type order struct {
	command
	comment forge.Comment
	// invalid is why the command could not be parsed.
	invalid error
	// earlier counts the author's commands before this one.
	earlier int
}

func (o order) subject() string { return fmt.Sprintf("reply %d", o.comment.ID) }

// sync brings one pull request up to date: its commands in order, then its hold or its plan.
// It is safe to call at any time, and again after any failure.
func (s *Service) sync(ctx context.Context, number int) error {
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
	for _, o := range s.orders(t) {
		if s.stopping() {
			return nil
		}
		if err := s.obey(ctx, t, o); err != nil {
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

// orders returns the commands that are not known to be finished.
func (s *Service) orders(t *thread) []order {
	m, counts := s.store.get(t.number), map[string]int{}
	var orders []order
	for _, c := range t.comments {
		parsed, err := parseCommand(c.Body)
		// Whoever can push can edit anyone's comment, and the author's name stays on it.
		// But on GitLab our own reaction looks like an edit.
		edited := (c.Edited || s.wakeups.wasEdited(c.ID)) && m.Claimed != commentDigest(c)
		if errors.Is(err, errNoCommand) {
			continue
		}
		if m.Commands[c.ID] != finished && !edited {
			orders = append(orders, order{command: parsed, comment: c, invalid: err, earlier: counts[c.Author]})
		}
		counts[c.Author]++
	}
	return orders
}

func (s *Service) advance(number int, o order, to stage) error {
	return s.store.update(number, func(m *memory) {
		m.Commands[o.comment.ID], m.Claimed, m.Conclusion = to, commentDigest(o.comment), nil
	})
}

func commentDigest(c forge.Comment) string { return digest(fmt.Sprint(c.ID), c.Body) }

// obey runs a command at most once, and leaves it to be tried again if it could not start.
func (s *Service) obey(ctx context.Context, t *thread, o order) error {
	if mine, err := s.claim(ctx, t, o); err != nil || !mine {
		return err
	}
	s.host.Log.Info("command", "pullRequest", t.number, "author", o.comment.Author, "verb", o.verb, "comment", o.comment.ID)
	succeeded, err := s.run(ctx, t, o)
	if err != nil {
		return err
	}
	if err := s.advance(t.number, o, finished); err != nil {
		return err
	}
	reaction := forge.Refused
	if succeeded {
		reaction = forge.Succeeded
	} else {
		s.failed.Store(true)
	}
	if err := s.forge.React(ctx, t.number, o.comment.ID, reaction); err != nil {
		s.host.Log.Warn("cannot react to a command", "pullRequest", t.number, "error", err)
	}
	return nil
}

// claim acknowledges a command, unless that was done by a process whose memory we lack. Only our
// own account can add or remove our reaction, and all that it can do is keep a command from running.
func (s *Service) claim(ctx context.Context, t *thread, o order) (bool, error) {
	if s.store.get(t.number).Commands[o.comment.ID] == "" {
		skip, err := s.isNoise(ctx, o)
		if err == nil && !skip {
			var reactors []string
			reactors, err = s.forge.Reactors(ctx, t.number, o.comment.ID)
			skip = slices.ContainsFunc(reactors, func(login string) bool { return strings.EqualFold(login, s.self) })
		}
		if err != nil {
			return false, err
		}
		if skip {
			return false, s.advance(t.number, o, finished)
		}
		if err := s.advance(t.number, o, accepted); err != nil {
			return false, err
		}
	}
	return true, s.forge.React(ctx, t.number, o.comment.ID, forge.Seen)
}

// isNoise reports whether a command is one too many from a stranger.
func (s *Service) isNoise(ctx context.Context, o order) (bool, error) {
	if o.earlier < strangerReplies {
		return false, nil
	}
	p, err := s.branch(ctx)
	if err != nil {
		return false, err
	}
	known, err := listed(ctx, s.forge, p.policy.planners(), o.comment.Author)
	return !known, err
}

// run answers a command. An error means that it is to be run again.
func (s *Service) run(ctx context.Context, t *thread, o order) (succeeded bool, err error) {
	switch m := s.store.get(t.number); {
	case m.Conclusion != nil && m.Claimed == commentDigest(o.comment):
		return m.Conclusion.Succeeded, s.conclude(ctx, t, o, *m.Conclusion)
	case m.Commands[o.comment.ID] == writing:
		return false, s.interrupted(ctx, t, o)
	case o.invalid != nil:
		return false, t.say(ctx, o.subject(), refusalText(o.comment.Author, []string{code(o.invalid.Error())})+"\n\n"+helpText)
	case o.verb == verbHelp:
		return true, t.say(ctx, o.subject(), helpText)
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
	switch o.verb {
	case verbPlan:
		return s.plan(ctx, t, p, o)
	case verbApply:
		return s.apply(ctx, t, p, o)
	default:
		return s.unlock(ctx, t, p, o)
	}
}

func (s *Service) refuse(ctx context.Context, t *thread, o order, unmet []string) error {
	s.host.Log.Info("refused a command", "pullRequest", t.number, "author", o.comment.Author, "unmet", unmet)
	return t.say(ctx, o.subject(), refusalText(o.comment.Author, unmet))
}

// admit returns what a plan or an apply lacks, of the things that both need.
func (s *Service) admit(ctx context.Context, p *proposal, o order, list []string) (unmet []string, err error) {
	allowed, err := listed(ctx, s.forge, list, o.comment.Author)
	if !allowed {
		unmet = append(unmet, p.notListed(o.comment.Author, o.verb))
	}
	if p.pr.State == forge.Closed || p.pr.Branch != s.host.Branch {
		unmet = append(unmet, fmt.Sprintf("This pull request is closed, or no longer aimed at %s.", code(s.host.Branch)))
	}
	for _, name := range o.clusters {
		onBranch := p.pr.State == forge.Merged && exists(p.after, name) && s.selected(name, p.after)
		if !onBranch && !slices.Contains(p.affected, name) {
			unmet = append(unmet, fmt.Sprintf("This pull request does not affect a cluster named %s.", code(name)))
		}
	}
	return unmet, err
}

// plan runs "gitopsctl plan".
func (s *Service) plan(ctx context.Context, t *thread, p *proposal, o order) (bool, error) {
	unmet, err := s.admit(ctx, p, o, p.policy.planners())
	if err != nil {
		return false, err
	}
	trusted, err := s.trusted(ctx, p)
	if err != nil {
		return false, err
	}
	// A stranger must not be able to slip in a push between a look at the files and the command.
	last := s.store.get(t.number).Shown
	seen := o.commit != "" || (last.Head == p.head && o.comment.ID > last.HeadAfter && s.remembers())
	if !strings.HasPrefix(p.head, o.commit) || (!trusted && !seen) {
		unmet = append(unmet, fmt.Sprintf("The head is now %s, which may not be what you read. To plan it, comment %s.",
			code(short(p.head)), code(command{verb: verbPlan, clusters: o.clusters, commit: short(p.head)}.String())))
	}
	if len(unmet) > 0 {
		return false, s.refuse(ctx, t, o, unmet)
	}
	r, err := s.review(ctx, p, o.command, p.targets(o))
	if err != nil {
		return false, err
	}
	return p.obstacle() == "", s.show(ctx, t, r)
}

// targets returns the clusters that a command is about.
func (p *proposal) targets(o order) []string {
	if len(o.clusters) > 0 {
		return o.clusters
	}
	return p.affected
}

// refresh shows a new plan if the head has moved, or the branch has in a way that matters.
func (s *Service) refresh(ctx context.Context, t *thread, pr forge.PullRequest) error {
	m := s.store.get(t.number)
	if !m.Closed.IsZero() {
		if err := s.store.update(t.number, func(m *memory) { m.Closed, m.Shown = time.Time{}, shown{} }); err != nil {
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
	// Without a memory, the comment tells whether it needs redrawing. Nothing else depends on that.
	if c := t.find(planSubject); c != nil && !s.remembers() && !s.replan && strings.Contains(c.Body, p.commits()) {
		return nil
	}
	return s.showUnasked(ctx, t, p)
}
