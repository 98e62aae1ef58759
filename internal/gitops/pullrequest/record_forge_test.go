package pullrequest

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	gogit "github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
)

// memoryForge is a forge without a network, so that it can run on virtual time. Its git repository is real.
// Everyone is in every team.
type memoryForge struct {
	t    *testing.T
	dir  string
	repo *gogit.Repository

	mu      sync.Mutex
	private bool
	// trees has each commit's files, and branch the first parents of main, oldest first.
	trees     map[string]map[string]string
	branch    []string
	pulls     []forge.PullRequest
	comments  map[int][]forge.Comment
	lastID    int64
	reactions map[int64]bool
	// checks has each commit's apply status.
	checks map[string]forge.Status
	// written is shown each text as it is written.
	written func(text string, private bool)
}

func newMemoryForge(t *testing.T, files map[string]string) *memoryForge {
	f := &memoryForge{
		t: t, dir: t.TempDir(), trees: map[string]map[string]string{}, comments: map[int][]forge.Comment{},
		reactions: map[int64]bool{}, checks: map[string]forge.Status{},
	}
	f.repo = must(gogit.PlainInit(f.dir, true))(t)
	f.advance(f.commit(files))
	return f
}

func (f *memoryForge) store(encode func(plumbing.EncodedObject) error) plumbing.Hash {
	encoded := &plumbing.MemoryObject{}
	check(f.t, encode(encoded))
	if f.repo.Storer.HasEncodedObject(encoded.Hash()) != nil {
		must(f.repo.Storer.SetEncodedObject(encoded))(f.t)
	}
	return encoded.Hash()
}

func (f *memoryForge) storeTree(files map[string]string) plumbing.Hash {
	var tree object.Tree
	folders := map[string]map[string]string{}
	for path, content := range files {
		if folder, rest, nested := strings.Cut(path, "/"); nested {
			if folders[folder] == nil {
				folders[folder] = map[string]string{}
			}
			folders[folder][rest] = content
			continue
		}
		blob := f.store(func(o plumbing.EncodedObject) error {
			o.SetType(plumbing.BlobObject)
			_, err := o.(*plumbing.MemoryObject).Write([]byte(content))
			return err
		})
		tree.Entries = append(tree.Entries, object.TreeEntry{Name: path, Mode: filemode.Regular, Hash: blob})
	}
	for name, inside := range folders {
		tree.Entries = append(tree.Entries, object.TreeEntry{Name: name, Mode: filemode.Dir, Hash: f.storeTree(inside)})
	}
	slices.SortFunc(tree.Entries, func(a, b object.TreeEntry) int { return strings.Compare(a.Name, b.Name) })
	return f.store(tree.Encode)
}

// commit puts changed files on top of its first parent's.
func (f *memoryForge) commit(changed map[string]string, parents ...string) string {
	files := map[string]string{}
	author := object.Signature{Name: "test", When: time.Now()}
	commit := object.Commit{Author: author, Committer: author, Message: fmt.Sprint("Commit ", len(f.trees))}
	for _, parent := range parents {
		commit.ParentHashes = append(commit.ParentHashes, plumbing.NewHash(parent))
	}
	if len(parents) > 0 {
		maps.Copy(files, f.trees[parents[0]])
	}
	maps.Copy(files, changed)
	commit.TreeHash = f.storeTree(files)
	hash := f.store(commit.Encode).String()
	f.trees[hash] = files
	return hash
}

func (f *memoryForge) tip() string { return f.branch[len(f.branch)-1] }

// advance moves main to the last of some commits.
func (f *memoryForge) advance(commits ...string) {
	f.branch = append(f.branch, commits...)
	check(f.t, os.WriteFile(filepath.Join(f.dir, "main.lock"), []byte(f.tip()+"\n"), 0o600))
	check(f.t, os.Rename(filepath.Join(f.dir, "main.lock"), filepath.Join(f.dir, "refs/heads/main")))
}

func (f *memoryForge) addComment(number int, author, body string) int64 {
	f.lastID++
	f.comments[number] = append(f.comments[number], forge.Comment{ID: f.lastID, Author: author, Body: body})
	f.pulls[number-1].Updated = time.Now()
	return f.lastID
}

// call is one request, which a process that was killed can no longer make.
func call[T any](ctx context.Context, f *memoryForge, answer func() (T, error)) (none T, _ error) {
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return answer()
}

func (*memoryForge) Self(context.Context) (string, error)                     { return hosting.Bot, nil }
func (*memoryForge) GitCredentials(context.Context) (_, _ string, _ error)    { return "", "", nil }
func (*memoryForge) InTeam(context.Context, string, string) (bool, error)     { return true, nil }
func (*memoryForge) CommentLimit() int                                        { return 65536 }
func (*memoryForge) CancelsJobs(context.Context) (_ *forge.Outdated, _ error) { return }

func (*memoryForge) MergeQueue(context.Context, string) ([]forge.Queued, error) { return nil, nil }

func (*memoryForge) Approvers(context.Context, forge.PullRequest) ([]string, error) {
	return []string{reviewer}, nil
}

func (f *memoryForge) Repository(ctx context.Context) (forge.Repository, error) {
	return call(ctx, f, func() (forge.Repository, error) {
		return forge.Repository{ID: 1, DefaultBranch: "main", CloneURL: f.dir, Private: f.private}, nil
	})
}

func (f *memoryForge) PullRequest(ctx context.Context, number int) (forge.PullRequest, error) {
	return call(ctx, f, func() (forge.PullRequest, error) { return f.pulls[number-1], nil })
}

func (f *memoryForge) PullRequests(ctx context.Context, since time.Time) ([]forge.PullRequest, error) {
	return call(ctx, f, func() ([]forge.PullRequest, error) {
		return slices.DeleteFunc(slices.Clone(f.pulls), func(pr forge.PullRequest) bool {
			return pr.Updated.Before(since) || (since.IsZero() && pr.State != forge.Open)
		}), nil
	})
}

func (f *memoryForge) MergedAs(ctx context.Context, commit string) (forge.PullRequest, error) {
	return call(ctx, f, func() (forge.PullRequest, error) {
		if i := slices.IndexFunc(f.pulls, func(pr forge.PullRequest) bool { return pr.MergeCommit == commit }); i >= 0 {
			return f.pulls[i], nil
		}
		return forge.PullRequest{}, forge.ErrNotFound
	})
}

func (f *memoryForge) Comments(ctx context.Context, number int) ([]forge.Comment, error) {
	return call(ctx, f, func() ([]forge.Comment, error) { return slices.Clone(f.comments[number]), nil })
}

func (f *memoryForge) CreateComment(ctx context.Context, number int, body string) (int64, error) {
	return call(ctx, f, func() (int64, error) {
		f.written(body, f.private)
		return f.addComment(number, hosting.Bot, body), nil
	})
}

func (f *memoryForge) EditComment(ctx context.Context, number int, id int64, body string) error {
	_, err := call(ctx, f, func() (bool, error) {
		f.written(body, f.private)
		i := slices.IndexFunc(f.comments[number], func(c forge.Comment) bool { return c.ID == id })
		f.comments[number][i].Body, f.comments[number][i].Edited = body, true
		return true, nil
	})
	return err
}

func (f *memoryForge) React(ctx context.Context, _ int, comment int64, _ forge.Reaction) error {
	_, err := call(ctx, f, func() (bool, error) {
		f.reactions[comment] = true
		return true, nil
	})
	return err
}

func (f *memoryForge) Reactors(ctx context.Context, _ int, comment int64) ([]string, error) {
	return call(ctx, f, func() ([]string, error) {
		return map[bool][]string{true: {hosting.Bot}}[f.reactions[comment]], nil
	})
}

func (f *memoryForge) SetStatus(ctx context.Context, commit string, status forge.Status) error {
	_, err := call(ctx, f, func() (bool, error) {
		if f.written(status.Description, false); status.Name == "gitopsctl/apply" {
			f.checks[commit] = status
		}
		return true, nil
	})
	return err
}
