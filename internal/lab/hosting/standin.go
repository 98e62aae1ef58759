package hosting

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	standInName = "fleet"
	standInPath = Owner + "/" + standInName
	// The IDs of the repository and of a fork of it.
	repositoryID, forkID = 7, 8
)

// StandIn is one repository on an imitation of GitHub or GitLab, made from their documentation.
// It is a Repository. Git itself is real.
type StandIn struct {
	dialect dialect
	server  *httptest.Server
	bare    string

	mu       sync.Mutex
	token    string
	visible  Visibility
	pulls    []*pull
	notes    []*note
	statuses map[string]map[string]Status
	hookURL  string
	secret   string
	// calls and writes are the times of the requests that count against the rate limits.
	calls, writes []time.Time
	throttled     int
	counted       int
	deliveries    sync.WaitGroup
	// pushed is when a ref last moved.
	pushed time.Time
	// edits counts those of comments. Each is an event.
	edits int
	// botMayMerge is the right to merge into main, which is protected.
	botMayMerge bool
	// pipelines are GitLab's, oldest first.
	pipelines []*pipeline
}

// dialect is what differs between the two forges.
type dialect interface {
	kind() string
	headRef(number int) string
	// event returns the payload that tells of a push, a pull request or, given a note, a comment.
	event(p *pull, n *note) object
	sign(h http.Header, secret string, body []byte)
}

type object = map[string]any

type pull struct {
	number                int
	author, branch, state string
	fork                  bool
	mergeCommit           string
	updated               time.Time
	// heads holds each commit that was the head, oldest first.
	heads     []stamped
	approvals []stamped
}

// stamped is a commit, with who pushed or approved it, and when.
type stamped struct {
	commit, user string
	time         time.Time
}

func (p *pull) head() string { return p.heads[len(p.heads)-1].commit }

// sourceBranch is the branch's name in its own repository, which may be a fork.
func (p *pull) sourceBranch() string { return strings.TrimPrefix(p.branch, "refs/forks/") }

type note struct {
	Comment
	pull             *pull
	system           bool
	created, updated time.Time
	reactions        []string
}

func newStandIn(dir string, d dialect, mux *http.ServeMux) (*StandIn, error) {
	s := &StandIn{dialect: d, bare: dir, token: rand.Text(), visible: Public, statuses: map[string]map[string]Status{}}
	if _, err := git(dir, "init", "--bare", "--initial-branch=main"); err != nil {
		return nil, err
	}
	if _, err := git(dir, "config", "receive.autoGC", "false"); err != nil {
		return nil, err
	}
	mux.HandleFunc("/"+standInPath+".git/", s.serveGit)
	s.server = httptest.NewServer(mux)
	return s, nil
}

// Stop ends the stand-in.
func (s *StandIn) Stop() {
	s.deliveries.Wait()
	s.server.Close()
}

// Access implements Repository.
func (s *StandIn) Access() Access {
	return Access{
		Kind: s.dialect.kind(), URL: s.server.URL, Repository: standInPath,
		CloneURL: s.server.URL + "/" + standInPath + ".git", Token: s.token,
	}
}

// SetVisibility implements Repository.
func (s *StandIn) SetVisibility(v Visibility) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.visible = v
	return nil
}

// Hook implements Repository.
func (s *StandIn) Hook(url, secret string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hookURL, s.secret = url, secret
	return nil
}

// deliver sends each event twice, and in no certain order, as a forge may.
func (s *StandIn) deliver(p *pull, n *note) {
	if s.hookURL == "" {
		return
	}
	body, _ := json.Marshal(s.dialect.event(p, n))
	for range 2 {
		request, _ := http.NewRequest(http.MethodPost, s.hookURL, bytes.NewReader(body))
		s.dialect.sign(request.Header, s.secret, body)
		s.deliveries.Go(func() {
			if resp, err := (&http.Client{Timeout: 10 * time.Second}).Do(request); err == nil {
				_ = resp.Body.Close()
			}
		})
	}
}

func (s *StandIn) touch(p *pull, n *note) {
	p.updated = time.Now()
	s.deliver(p, n)
}

// setHead points a pull request at a commit that the repository has.
func (s *StandIn) setHead(p *pull, revision string) error {
	commit, err := git(s.bare, "rev-parse", revision)
	if err != nil || (len(p.heads) > 0 && commit == p.head()) {
		return err
	}
	p.heads = append(p.heads, stamped{commit: commit, time: time.Now()})
	_, err = git(s.bare, "update-ref", s.dialect.headRef(p.number), commit)
	s.touch(p, nil)
	return err
}

// Push implements Repository.
func (s *StandIn) Push(dir string, branches ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := git(dir, append([]string{"push", "--force", s.bare}, branches...)...); err != nil {
		return err
	}
	s.pushed = time.Now()
	s.deliver(nil, nil)
	for _, p := range s.pulls {
		if p.state == "open" && !p.fork && slices.Contains(branches, p.branch) {
			if err := s.setHead(p, p.branch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *StandIn) open(user, revision string, fork bool) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &pull{number: len(s.pulls) + 1, author: user, branch: revision, state: "open", fork: fork}
	if err := s.setHead(p, revision); err != nil {
		return 0, err
	}
	s.pulls = append(s.pulls, p)
	return p.number, nil
}

// Open implements Repository.
func (s *StandIn) Open(user, branch, _ string) (int, error) { return s.open(user, branch, false) }

// OpenFromOutside implements Repository, with a fork.
func (s *StandIn) OpenFromOutside(user, dir, branch string) (int, error) {
	if _, err := git(dir, "push", s.bare, branch+":refs/forks/"+branch); err != nil {
		return 0, err
	}
	return s.open(user, "refs/forks/"+branch, true)
}

func (s *StandIn) addNote(p *pull, user, body string, system bool) *note {
	now := time.Now()
	n := &note{
		Comment: Comment{ID: int64(len(s.notes) + 1), Author: user, Body: body}, pull: p, system: system, created: now,
		updated: now,
	}
	s.notes = append(s.notes, n)
	s.touch(p, n)
	return n
}

func (s *StandIn) editNote(n *note, body string) {
	n.Body, n.updated = body, time.Now()
	s.edits++
	s.touch(n.pull, n)
}

// Edits returns how often comments were edited.
func (s *StandIn) Edits() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.edits
}

// LetBotMerge gives or takes the right to merge into main. A Developer on GitLab lacks it at first.
func (s *StandIn) LetBotMerge(allowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.botMayMerge = allowed
}

func (s *StandIn) notesOf(p *pull) []*note {
	return slices.DeleteFunc(slices.Clone(s.notes), func(n *note) bool { return n.pull != p })
}

// Comment implements Repository.
func (s *StandIn) Comment(user string, number int, body string) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addNote(s.pulls[number-1], user, body, false).ID, nil
}

// Edit implements Repository.
func (s *StandIn) Edit(id int64, body string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.editNote(s.notes[id-1], body)
	return nil
}

// Approve implements Repository. The approval outlives a push, as it does by default on both forges.
func (s *StandIn) Approve(user string, number int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pulls[number-1]
	p.approvals = append(p.approvals, stamped{commit: p.head(), user: user, time: time.Now()})
	s.addNote(p, user, "approved this merge request", true)
	return nil
}

func (s *StandIn) mergeCommit(p *pull, onto string) (string, error) {
	tree, err := git(s.bare, "merge-tree", "--write-tree", onto, p.head())
	if err != nil {
		return "", err
	}
	return git(s.bare, "commit-tree", tree, "-p", onto, "-p", p.head(), "-m", fmt.Sprint("Merge ", p.number))
}

// Merge implements Repository.
func (s *StandIn) Merge(number int) (_ string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pulls[number-1]
	if p.mergeCommit, err = s.mergeCommit(p, "main"); err != nil {
		return "", err
	}
	_, err = git(s.bare, "update-ref", "refs/heads/main", p.mergeCommit)
	p.state, s.pushed = "merged", time.Now()
	s.deliver(nil, nil)
	s.touch(p, nil)
	return p.mergeCommit, err
}

// Enqueue does what GitHub's merge queue does first: it merges a pull request on a branch of its own, on top of
// main or of the commit that is ahead of it in the queue. It sends no webhook.
func (s *StandIn) Enqueue(number int, onto string) (commit, ref string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if onto, err = git(s.bare, "rev-parse", onto); err != nil {
		return "", "", err
	}
	if commit, err = s.mergeCommit(s.pulls[number-1], onto); err != nil {
		return "", "", err
	}
	ref = fmt.Sprintf("refs/heads/gh-readonly-queue/main/pr-%d-%s", number, onto)
	_, err = git(s.bare, "update-ref", ref, commit)
	return commit, ref, err
}

// Close implements Repository.
func (s *StandIn) Close(number int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pulls[number-1].state = "closed"
	s.touch(s.pulls[number-1], nil)
	return nil
}

// Comments implements Repository.
func (s *StandIn) Comments(number int) (comments []Comment, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.notesOf(s.pulls[number-1]) {
		if !n.system {
			comments = append(comments, n.Comment)
		}
	}
	return comments, nil
}

// Reactions implements Repository.
func (s *StandIn) Reactions(comment int64) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.notes[comment-1].reactions), nil
}

// Statuses implements Repository.
func (s *StandIn) Statuses(commit string) (map[string]Status, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.statuses[commit]), nil
}

func (s *StandIn) setStatus(commit, name string, status Status) {
	if s.statuses[commit] == nil {
		s.statuses[commit] = map[string]Status{}
	}
	s.statuses[commit][name] = status
}
