package pullrequest

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

var (
	storyCount = flag.Int("stories", 14, "how many random stories the comments are held to")
	firstStory = flag.Int("first-story", 0, "the seed of the first story")
	storyLog   = flag.Bool("story-log", false, "show the processes' logs")
)

const (
	storyLength = 22
	storySpec   = `apiVersion: gitopsctl/v1
kind: Cluster
extends: [../../shared.yaml, own.yaml]
k3s: {version: v1.34.3+k3s1, secrets: secrets.sops.yaml}
defaults:
  ssh: {user: root, hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f}
nodes:
  - {name: server, address: 127.0.%[1]d.1, role: controlplane}
  - {name: agent, address: 127.0.%[1]d.2, role: worker}
`
)

// TestCommentsAndChecksAreARecord holds what people read to what really ran, after each event of a random story.
// Odd seeds run under CI, and even ones under a controller. A seed fixes the events, and not the goroutines' order.
func TestCommentsAndChecksAreARecord(t *testing.T) {
	t.Parallel()
	secrets := encrypted(t, "token: "+secretMarker)
	// These have found faults that the first few do not.
	seeds := []int{56, 442, 2363, 2521, 4960, 5015}
	for i := range *storyCount {
		seeds = append(seeds, *firstStory+i)
	}
	for _, seed := range slices.Compact(slices.Sorted(slices.Values(seeds))) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { newStory(t, seed, secrets).play() })
		})
	}
}

// story is one random sequence of events.
type story struct {
	t      *testing.T
	random *rand.Rand
	names  []string
	config Config
	forge  *memoryForge
	fleet  *trueFleet
	// dataDir is empty under CI.
	dataDir string
	process *process
	jobs    int

	pulls  []*storyPull
	events []string
	// values counts those that were proposed, each of which is new.
	values int
}

// storyPull is a pull request that gives one file a new value.
type storyPull struct {
	number      int
	file, value string
	// commits are its own, oldest first, and former is the file's content at their base.
	commits []string
	former  string
	// askers maps the author of each of its apply commands to the command's comment. Each has a name of their own.
	askers map[string]int64
	// mergedAt is its place on the branch. reviewed is its last plan, as that stood at the merge.
	mergedAt int
	reviewed forge.Comment
	// revertedBy is the commit that gave the file its former content back.
	revertedBy string
}

func labelFile(file, value string) string {
	return fmt.Sprintf("defaults: {labels: {%s: %s}}\n", strings.TrimSuffix(filepath.Base(file), ".yaml"), value)
}

func newStory(t *testing.T, seed int, secrets string) *story {
	s := &story{t: t, random: rand.New(rand.NewPCG(uint64(seed), 0))}
	s.names = []string{"a", "b", "c"}[:2+s.random.IntN(2)]
	files := map[string]string{policyFile: testPolicy, "shared.yaml": labelFile("shared.yaml", "start")}
	for i, name := range s.names {
		extra := []string{"", "", "", "sync: {policy: manual}\n", "after: [a]\n"}[s.random.IntN(min(5, 3+2*i))]
		files["clusters/"+name+"/cluster.yaml"] = fmt.Sprintf(storySpec, i+1) + extra
		files["clusters/"+name+"/own.yaml"] = labelFile("own.yaml", "start")
		files["clusters/"+name+"/secrets.sops.yaml"] = secrets
	}
	s.forge = newMemoryForge(t, files)
	s.forge.private, s.forge.written = s.random.IntN(3) == 0, s.written
	s.fleet = &trueFleet{clusters: map[string]*trueCluster{}, releases: map[[2]string]int{}}
	for _, name := range s.names {
		s.fleet.clusters[name] = &trueCluster{labels: map[[2]string]string{}, applied: s.forge.tip()}
	}
	s.config = Config{Forge: "github", Repository: "platform/fleet", TokenFile: tempFile(t, "token")}
	if seed%2 == 0 {
		s.dataDir = t.TempDir()
	}
	return s
}

func pick[T any](s *story, choices []T) T { return choices[s.random.IntN(len(choices))] }

func (s *story) note(format string, args ...any) {
	s.events = append(s.events, time.Now().Format(time.TimeOnly)+" "+fmt.Sprintf(format, args...))
}

func (s *story) play() {
	s.start()
	defer func() {
		s.process.kill()
		s.process.running.Wait()
	}()
	events := []func() bool{
		s.open, s.open, s.push, s.apply, s.apply, s.apply, s.apply, s.command, s.merge, s.merge, s.merge, s.close,
		s.revert, s.revert, s.retry, s.hinder, s.hinder, s.relieve, s.relieve, s.restart, s.restart, s.publish,
	}
	// Every goroutine is at rest between two events, so these need no locks.
	for synctest.Wait(); len(s.events) < storyLength && !s.t.Failed(); {
		event := pick(s, events)
		// Left to chance, few restarts would meet a rollout.
		if s.busy("") && s.random.IntN(4) == 0 {
			event = s.restart
		}
		if !event() {
			continue
		}
		// Some events come so close together that the comments lag behind.
		if s.random.IntN(6) == 0 {
			s.pass(stepTime * 5 / 2)
			continue
		}
		s.settle()
	}
	for !s.t.Failed() && s.relieve() {
		s.settle()
	}
}

// settle gives runs and comments the time that they need, and then reads them.
func (s *story) settle() {
	s.pass(2 * time.Minute)
	s.judge()
}

// pass lets time go by. It first takes the locks, or the race detector would see no order between the last event and
// a goroutine that a timer wakes.
func (s *story) pass(d time.Duration) {
	s.forge.mu.Lock()
	s.fleet.mu.Lock()
	s.fleet.mu.Unlock() //nolint:staticcheck // Taking the lock is the point.
	s.forge.mu.Unlock()
	time.Sleep(d)
	synctest.Wait()
}

func (s *story) pull(p *storyPull) *forge.PullRequest { return &s.forge.pulls[p.number-1] }

// some returns nil if no pull request is in one of the states.
func (s *story) some(states ...forge.State) *storyPull {
	pulls := slices.DeleteFunc(slices.Clone(s.pulls), func(p *storyPull) bool {
		return !slices.Contains(states, s.pull(p).State)
	})
	if len(pulls) == 0 {
		return nil
	}
	return pick(s, pulls[max(0, len(pulls)-3):])
}

func (s *story) open() bool {
	p := &storyPull{number: len(s.pulls) + 1, file: "shared.yaml", askers: map[string]int64{}}
	if s.random.IntN(2) == 0 {
		p.file = "clusters/" + pick(s, s.names) + "/own.yaml"
	}
	s.pulls = append(s.pulls, p)
	s.forge.pulls = append(s.forge.pulls,
		forge.PullRequest{Number: p.number, State: forge.Open, Author: operator, Branch: "main"})
	s.rewrite(p)
	return true
}

func (s *story) push() bool {
	p := s.some(forge.Open)
	if p != nil {
		s.rewrite(p)
	}
	return p != nil
}

// rewrite gives a pull request a new value, on top of the branch.
func (s *story) rewrite(p *storyPull) {
	s.values++
	p.value, p.former = fmt.Sprintf("v%02dx", s.values), s.forge.trees[s.forge.tip()][p.file]
	if s.random.IntN(3) == 0 {
		p.value += "-breaks-" + pick(s, s.affected(p))
	}
	p.commits = []string{s.forge.commit(map[string]string{p.file: labelFile(p.file, p.value)}, s.forge.tip())}
	if s.random.IntN(2) == 0 {
		p.commits = append(p.commits, s.forge.commit(map[string]string{p.notes(): p.value}, p.commits[0]))
	}
	s.pull(p).Head, s.pull(p).Updated = p.commits[len(p.commits)-1], time.Now()
	s.note("#%d sets %s to %s, as %.12s", p.number, p.file, p.value, s.pull(p).Head)
	s.changed(p.number, true)
}

func (p *storyPull) notes() string { return fmt.Sprintf("notes-%d.md", p.number) }

func (s *story) affected(p *storyPull) []string {
	if p.file == "shared.yaml" {
		return s.names
	}
	return []string{filepath.Base(filepath.Dir(p.file))}
}

// apply copies the last command that a comment offers.
func (s *story) apply() bool {
	p := s.some(forge.Open, forge.Open, forge.Merged)
	if p == nil {
		return false
	}
	command := ""
	for _, c := range s.forge.comments[p.number] {
		if match := offeredCommand.FindStringSubmatch(c.Body); match != nil && !strings.Contains(c.Body, "asked for") {
			command = match[1]
		}
	}
	if command == "" {
		return false
	}
	if strings.HasPrefix(command, "gitopsctl apply --") && s.random.IntN(3) == 0 {
		command += " " + pick(s, s.affected(p))
	}
	if s.random.IntN(3) == 0 {
		s.slowDown(pick(s, s.affected(p)))
	}
	asker := fmt.Sprint("user", s.forge.lastID)
	p.askers[asker] = s.forge.addComment(p.number, asker, command)
	s.note("#%d: %s says %s", p.number, asker, command)
	s.changed(p.number, false)
	return true
}

func (s *story) command() bool {
	p := s.some(forge.Open, forge.Merged)
	if p == nil {
		return false
	}
	command := pick(s, []string{"gitopsctl plan", "gitopsctl unlock"})
	s.forge.addComment(p.number, operator, command)
	s.note("#%d: %s", p.number, command)
	s.changed(p.number, false)
	return true
}

func (s *story) merge() bool {
	p, before := s.some(forge.Open), s.forge.tip()
	if p == nil || s.forge.trees[before][p.file] != p.former {
		return false
	}
	pr := s.pull(p)
	changed := map[string]string{p.file: labelFile(p.file, p.value)}
	style := pick(s, []string{"merge", "squash", "rebase"})
	if len(p.commits) > 1 && style == "rebase" {
		s.forge.advance(s.forge.commit(changed, before))
	}
	if len(p.commits) > 1 {
		changed[p.notes()] = p.value
	}
	parents := []string{s.forge.tip()}
	if style == "merge" {
		parents = append(parents, pr.Head)
	}
	s.forge.advance(s.forge.commit(changed, parents...))
	pr.State, pr.MergeCommit, pr.Updated, p.mergedAt = forge.Merged, s.forge.tip(), time.Now(), len(s.forge.branch)-1
	for _, c := range s.forge.comments[p.number] {
		if strings.Contains(c.Body, "Plan ID") && !strings.Contains(c.Body, "Asked for") {
			p.reviewed = c
		}
	}
	s.note("#%d is merged by %s, as %.12s", p.number, style, pr.MergeCommit)
	s.changed(p.number, true)
	s.pushed(before)
	return true
}

func (s *story) close() bool {
	p := s.some(forge.Open)
	if p == nil {
		return false
	}
	s.pull(p).State, s.pull(p).Updated = forge.Closed, time.Now()
	s.note("#%d is closed", p.number)
	s.changed(p.number, true)
	return true
}

func (s *story) revert() bool {
	p, before := s.some(forge.Merged), s.forge.tip()
	if p == nil || s.forge.trees[before][p.file] != labelFile(p.file, p.value) {
		return false
	}
	s.forge.advance(s.forge.commit(map[string]string{p.file: p.former}, before))
	p.revertedBy = s.forge.tip()
	s.note("#%d is reverted by %.12s", p.number, p.revertedBy)
	s.pushed(before)
	return true
}

// retry pushes the empty commit that has failed rollouts tried again.
func (s *story) retry() bool {
	if !slices.ContainsFunc(s.names, func(name string) bool { return s.fleet.clusters[name].failed != "" }) {
		return false
	}
	before := s.forge.tip()
	s.forge.advance(s.forge.commit(nil, before))
	s.note("an empty commit, %.12s", s.forge.tip())
	s.pushed(before)
	return true
}

func (s *story) hinder() bool {
	name := pick(s, s.names)
	switch c := s.fleet.clusters[name]; s.random.IntN(4) {
	case 0:
		c.paused = "maintenance"
		s.note("%s is paused", name)
	case 1:
		c.flaky = true
		s.note("the next step on %s fails", name)
	default:
		s.slowDown(name)
	}
	return true
}

func (s *story) slowDown(name string) {
	s.fleet.clusters[name].slow = cmp.Or(s.fleet.clusters[name].slow, make(chan struct{}))
	s.note("%s is slow", name)
}

func (s *story) relieve() bool {
	for _, i := range s.random.Perm(len(s.names)) {
		if c := s.fleet.clusters[s.names[i]]; c.paused != "" || c.slow != nil {
			s.note("%s is neither paused nor slow", s.names[i])
			s.fleet.mu.Lock()
			c.paused = ""
			s.hurry(c)
			s.fleet.mu.Unlock()
			s.tick()
			return true
		}
	}
	return false
}

func (*story) hurry(c *trueCluster) {
	if c.slow != nil {
		close(c.slow)
		c.slow = nil
	}
}

func (s *story) restart() bool {
	if !s.busy("") && s.random.IntN(3) > 0 {
		return false
	}
	how := pick(s, []string{"is killed", "is killed, and loses its data", "shuts down"})
	s.note("the process %s", how)
	if how == "shuts down" {
		close(s.process.stop)
		s.fleet.mu.Lock()
		for _, c := range s.fleet.clusters {
			s.hurry(c)
		}
		s.fleet.mu.Unlock()
		s.process.running.Wait()
	}
	s.process.kill()
	s.process.running.Wait()
	if strings.HasSuffix(how, "data") && s.dataDir != "" {
		check(s.t, os.RemoveAll(filepath.Join(s.dataDir, storeFile)))
	}
	s.start()
	return true
}

func (s *story) publish() bool {
	if s.random.IntN(3) > 0 {
		return false
	}
	s.forge.private = !s.forge.private
	s.note("the repository is private: %v", s.forge.private)
	return true
}
