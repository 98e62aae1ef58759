package pullrequest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"
)

const (
	storeFile    = "pull-requests.json"
	storeVersion = 1
	// keepClosed is how long a closed pull request is remembered.
	keepClosed = 7 * 24 * time.Hour
)

// memory is what the forge cannot be trusted to tell about a pull request. Losing it harms
// nothing: plans are shown again, and reactions keep old commands from running twice.
type memory struct {
	Shown shown `json:"shown,omitzero"`
	// Commands holds how far each comment's command got.
	Commands map[int64]stage `json:"commands,omitempty"`
	// Claimed is a digest of the last command that was taken up.
	Claimed string `json:"claimed,omitempty"`
	// Conclusion is how that command's apply ended, until the forge has been told.
	Conclusion *conclusion `json:"conclusion,omitempty"`
	// Holds names the clusters that the pull request may hold.
	Holds  []string  `json:"holds,omitempty"`
	Closed time.Time `json:"closed,omitzero"`
}

// shown is the plan that the pull request's comment shows.
type shown struct {
	Head string `json:"head"`
	Base string `json:"base"`
	// ID is empty for an offline diff.
	ID string `json:"id,omitempty"`
	// Plans maps each cluster that was read to the ID of its own plan.
	Plans map[string]string `json:"plans,omitempty"`
	// HeadAfter and PlanAfter are the last comments from before the head and the plan were
	// shown. Whoever wrote those cannot have meant them.
	HeadAfter int64 `json:"headAfter"`
	PlanAfter int64 `json:"planAfter"`
	// Inputs is a digest of the files behind the plan, which was last compared at the commit Checked.
	Inputs  string `json:"inputs"`
	Checked string `json:"checked"`
}

func (s shown) clusters() []string { return slices.Sorted(maps.Keys(s.Plans)) }

type conclusion struct {
	Text      string   `json:"text"`
	Succeeded bool     `json:"succeeded"`
	Commit    string   `json:"commit"`
	Ref       string   `json:"ref,omitempty"`
	Clusters  []string `json:"clusters"`
	// Note is the attempt, for the reply's marker.
	Note string `json:"note,omitempty"`
}

type stage string

const (
	// accepted has changed nothing yet, so it may start again.
	accepted stage = "accepted"
	// writing has begun to change a cluster, and must never start again.
	writing  stage = "writing"
	finished stage = "finished"
)

// store keeps the memories in one small file or, without a path, for the life of the process.
type store struct {
	path string
	mu   sync.Mutex
	data storeData
}

type storeData struct {
	Version int `json:"version"`
	// Repository keeps the memories from being taken for another repository's.
	Repository   string         `json:"repository"`
	PullRequests map[int]memory `json:"pullRequests"`
}

// load reads the file. Only the leader does, since a standby's copy would grow stale.
func (s *store) load() error {
	content, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var data storeData
	if err := json.Unmarshal(content, &data); err != nil {
		return fmt.Errorf("%s is damaged, and can be deleted without harm: %w", s.path, err)
	}
	if data.Version > storeVersion {
		return fmt.Errorf("%s was written by a newer gitopsctl", s.path)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if data.Repository == s.data.Repository {
		maps.Copy(s.data.PullRequests, data.PullRequests)
	}
	return nil
}

func (s *store) get(number int) memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data.PullRequests[number]
}

func (s *store) all() map[int]memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.data.PullRequests)
}

// update changes one memory, and keeps the change only once it is on disk.
// change may write to Commands, and must replace any other map or slice.
func (s *store) update(number int, change func(*memory)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, commands := s.data.PullRequests[number], map[int64]stage{}
	maps.Copy(commands, m.Commands)
	m.Commands = commands
	change(&m)

	next := s.data
	next.PullRequests = maps.Clone(next.PullRequests)
	next.PullRequests[number] = m
	maps.DeleteFunc(next.PullRequests, func(_ int, m memory) bool {
		return !m.Closed.IsZero() && time.Since(m.Closed) > keepClosed && len(m.Holds) == 0
	})
	if err := s.save(next); err != nil {
		return fmt.Errorf("save the state of pull requests: %w", err)
	}
	s.data = next
	return nil
}

func (s *store) save(data storeData) error {
	if s.path == "" {
		return nil
	}
	content, err := json.Marshal(data)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(s.path, content, 0o600)
}
