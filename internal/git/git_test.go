package git_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
)

// workTree is a repository that the real git program writes.
type workTree struct {
	t   *testing.T
	dir string
	env []string
}

func newWorkTree(t *testing.T, initFlags ...string) *workTree {
	w := &workTree{t: t, dir: t.TempDir(), env: gitenv.Tester("HOME=" + t.TempDir())}
	w.git(append([]string{"init", "--initial-branch=main"}, initFlags...)...)
	return w
}

func (w *workTree) run(program string, args ...string) string {
	w.t.Helper()
	command := exec.Command(program, args...)
	command.Dir, command.Env = w.dir, w.env
	output, err := command.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (w *workTree) git(args ...string) string {
	w.t.Helper()
	return w.run("git", args...)
}

// commit writes pairs of path and content. Content that starts with "->" makes a link.
func (w *workTree) commit(files ...string) string {
	w.t.Helper()
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(w.dir, pair[0])
		check(w.t, os.MkdirAll(filepath.Dir(path), 0o700))
		if target, isLink := strings.CutPrefix(pair[1], "->"); isLink {
			check(w.t, os.Symlink(target, path))
		} else {
			check(w.t, os.WriteFile(path, []byte(pair[1]), 0o600))
		}
	}
	w.git("add", "--all")
	w.git("commit", "--allow-empty", "--message", "A subject\n\nA body")
	return w.git("rev-parse", "HEAD")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func openAt(t *testing.T, dir string) *git.Repository {
	t.Helper()
	r, err := git.Open(dir)
	check(t, err)
	return r
}

func treeAt(t *testing.T, r *git.Repository, commit string) *git.Tree {
	t.Helper()
	tree, err := r.Tree(commit)
	check(t, err)
	return tree
}

func wantFile(t *testing.T, tree fs.FS, name, want string) {
	t.Helper()
	if got, err := fs.ReadFile(tree, name); err != nil || string(got) != want {
		t.Fatalf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func TestTreeIsAFileSystem(t *testing.T) {
	t.Parallel()
	w := newWorkTree(t)
	// git orders these three differently from a file system.
	commit := w.commit("a/b.yaml", "1", "a.yaml", "2", "a-b/c/d", "", "link", "->a/b.yaml")
	check(t, fstest.TestFS(treeAt(t, openAt(t, w.dir), commit), "a/b.yaml", "a.yaml", "a-b/c/d", "link"))
}

func TestLinksStayInTheFleetsFolder(t *testing.T) {
	t.Parallel()
	w := newWorkTree(t)
	first := w.commit("outside", "no", "fleet/shared/base", "one", "fleet/a/folder", "->../shared", "fleet/a/file",
		"->folder/base",
		"fleet/up", "->../outside", "fleet/absolute", "->"+filepath.Join(w.dir, "outside"), "fleet/loop", "->loop")
	r := openAt(t, filepath.Join(w.dir, "fleet"))
	tree := treeAt(t, r, first)
	wantFile(t, tree, "a/file", "one")
	for name, want := range map[string]string{
		"up": "escapes", "absolute": "escapes", "loop": "too many", "../outside": "invalid",
	} {
		_, err := fs.ReadFile(tree, name)
		wantError(t, err, want)
	}

	later := treeAt(t, r, w.commit("fleet/shared/base", "two"))
	if tree.ID("a/file") == later.ID("a/file") || tree.ID("a") != later.ID("a") || tree.ID("missing") != "" {
		t.Error("an ID does not follow what a path reads as")
	}
}

func TestOpenFindsEveryKindOfRepository(t *testing.T) {
	t.Parallel()
	w := newWorkTree(t)
	before := w.commit("other", "")
	commit := w.commit("fleet/spec", "yes")
	w.git("tag", "--annotate", "--message", "tag", "v1")
	elsewhere := t.TempDir()
	w.git("worktree", "add", elsewhere+"/linked")
	w.git("clone", "--bare", ".", elsewhere+"/bare.git")
	w.git("clone", "--shared", ".", elsewhere+"/shared")
	w.git("clone", "--depth=1", "file://"+w.dir, elsewhere+"/shallow")
	w.git("config", "extensions.worktreeConfig", "true")

	for dir, name := range map[string]string{
		w.dir: "fleet/spec", w.dir + "/fleet": "spec", elsewhere + "/linked/fleet": "spec",
		elsewhere + "/bare.git": "fleet/spec", elsewhere + "/shared": "fleet/spec",
		elsewhere + "/shallow": "fleet/spec",
	} {
		r := openAt(t, dir)
		for _, revision := range []string{"HEAD", "main", "v1", commit} {
			if got, err := r.Resolve(revision); got != commit {
				t.Fatalf("%s in %s is %q (%v), want %s", revision, dir, got, err, commit)
			}
		}
		wantFile(t, treeAt(t, r, commit), name, "yes")
	}

	r := openAt(t, w.dir+"/fleet")
	if entries, err := fs.ReadDir(treeAt(t, r, before), "."); err != nil || len(entries) > 0 {
		t.Errorf("a commit without the folder has %v (%v), want nothing", entries, err)
	}
	for _, revision := range []string{before[:9], "HEAD~1", "v1^"} {
		if got, err := r.Resolve(revision); got != before {
			t.Errorf("%s is %q (%v), want %s", revision, got, err, before)
		}
	}
	if _, err := r.Resolve("nowhere"); !errors.Is(err, git.ErrNotFound) {
		t.Errorf("got %v for an unknown branch", err)
	}
	_, err := r.Resolve("HEAD@{1}")
	wantError(t, err, "not supported")
	_, err = git.Open(t.TempDir())
	wantError(t, err, "not in a git repository")
	_, err = git.Open(newWorkTree(t, "--object-format=sha256").dir)
	wantError(t, err, "SHA-256")
}

func TestHistory(t *testing.T) {
	t.Parallel()
	w := newWorkTree(t)
	base := w.commit("same", "", "edited", "1", "gone/file", "", "turns", "file")
	left := w.commit("left", "")
	w.git("reset", "--hard", base)
	w.git("rm", "-r", "gone", "turns")
	right := w.commit("edited", "2", "turns/folder", "", "new/deep/file", "")
	r := openAt(t, w.dir)

	changed, err := r.Changed(base, right)
	if want := []string{"edited", "gone/file", "new/deep/file", "turns", "turns/folder"}; !slices.Equal(changed, want) {
		t.Errorf("changed: %v (%v), want %v", changed, err, want)
	}
	if got, err := r.MergeBase(left, right); got != base {
		t.Errorf("merge base: %s (%v), want %s", got, err, base)
	}
	for ancestor, want := range map[string]bool{base: true, right: true, left: false} {
		if got, err := r.IsAncestor(ancestor, right); got != want || err != nil {
			t.Errorf("is %s an ancestor: %v (%v)", ancestor, got, err)
		}
	}
	if c, err := r.Commit(right); c.Subject != "A subject" || c.Author != "test" ||
		!slices.Equal(c.Parents, []string{base}) {
		t.Errorf("got %+v (%v)", c, err)
	}
}

func TestALocalRepositoryIsReadWhileGitRepacksIt(t *testing.T) {
	t.Parallel()
	w := newWorkTree(t)
	w.commit("spec", "0")
	r, err := git.Mirror("file://"+w.dir, "", git.Options{})
	check(t, err)
	for _, content := range []string{"1", "2", "3"} {
		want := w.commit("spec", content)
		w.git("gc", "--prune=now")
		got, err := r.Fetch(t.Context(), "refs/heads/main")
		if got != want {
			t.Fatalf("fetched %s (%v), want %s", got, err, want)
		}
		tree := treeAt(t, r, got)
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				if read, err := fs.ReadFile(tree, "spec"); string(read) != content {
					t.Errorf("read %q (%v), want %q", read, err, content)
				}
			})
		}
		readers.Wait()
	}
}
