package reconcile

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// History is the git history behind a spec.
type History interface {
	// Root is the fleet's path in its repository, or ".".
	Root() string
	// Head is the commit that the spec came from, or that its uncommitted changes build on.
	Head() (hash string, made time.Time)
	// Includes reports whether a commit is known to be in the history.
	Includes(hash string) bool
	// Behind reports whether Head is an older revision than a commit, which the repository may lack.
	// made is that commit's time, or zero if it is not known.
	Behind(hash string, made time.Time) bool
	// Fork is the last commit that the history shares with another commit's, if that is known.
	Fork(hash string) (_ string, known bool)
	// Since lists the commits that came after one of the history, and whether those are all. It gives up at a limit.
	Since(hash string, limit int) (_ []string, complete bool)
	// Parents are those of a commit, and none if the repository lacks it.
	Parents(hash string) []string
	// Tree returns the fleet at a commit.
	Tree(hash string) (fs.FS, error)
}

// checkOwner keeps two specs from taking turns on one cluster.
func (d *draft) checkOwner() {
	owner, root := d.view.Record.Owner, d.view.Record.Root
	// One repository may hold several fleets.
	sameFleet := root == "" || d.request.History == nil || d.request.History.Root() == root
	if owner == "" || sameFleet && (owner == d.cluster.Folder || d.wasRenamedFrom(owner)) {
		return
	}
	d.Block(plan.Blocker{
		Name:    plan.BlockerOwner,
		Message: "these machines belong to the spec in " + path.Join(root, "clusters", owner),
		Hint:    "a copied spec needs addresses and secrets of its own; go ahead only if this spec replaces that one",
	})
}

// wasRenamedFrom is true if the folder has left the very fleet that applied it.
func (d *draft) wasRenamedFrom(folder string) bool {
	fleet, history, reached := d.request.Fleet, d.request.History, d.view.Record.Reached
	if fleet == nil || history == nil || reached.Hash == "" {
		return false
	}
	folders, err := clusters.List(fleet)
	return err == nil && !slices.Contains(folders, folder) && history.Includes(reached.Hash)
}

// checkBehind keeps a stale clone, or a branch that was pushed back, from taking the cluster back with it.
func (d *draft) checkBehind() {
	history, reached := d.request.History, d.view.Record.Reached
	if history == nil || reached.Hash == "" || !d.appliesSpec() || !d.isBehind(reached) {
		return
	}
	head, _ := history.Head()
	d.Block(plan.Blocker{
		Name: plan.BlockerBehind,
		Message: fmt.Sprintf("the cluster is at commit %s, which the history of %s does not include",
			report.ShortCommit(reached.Hash), report.ShortCommit(head)),
		Hint: "pull, or push the commit that was applied; to take a change back, use git revert",
	})
}

// isBehind reports whether the spec lacks something of a commit, and nothing has taken its place.
func (d *draft) isBehind(reached kube.Commit) bool {
	history, files := d.request.History, d.cluster.Files
	head, _ := history.Head()
	if sameSpec(history, head, reached.Hash, files) || history.Includes(reached.Hash) {
		return false
	}
	// A newer commit on a branch that was pushed back replaces nothing, unless it changes this cluster.
	fork, known := history.Fork(reached.Hash)
	return known && sameSpec(history, head, fork, files) || history.Behind(reached.Hash, reached.Time)
}

// appliesSpec is false for a plan that changes nothing, only reboots, or only sees another run's step through.
func (d *draft) appliesSpec() bool {
	return d.Has(func(t driver.Task) bool { return !t.Traits().Resumes }) && len(d.request.Reboot) == 0
}

// sameSpec reports whether two commits are known to have the same files for the cluster.
func sameSpec(history History, a, b string, files []string) bool {
	first, err := history.Tree(a)
	if err != nil {
		return false
	}
	// Every drift check of a cluster in sync compares a commit with itself, and need read no file for it.
	if a == b {
		return true
	}
	second, err := history.Tree(b)
	return err == nil && git.SameFiles(first, second, files)
}

// recordOrigin notes whose cluster this is, and how far it has got in the history.
func (x *execution) recordOrigin(record *kube.Record) {
	if len(x.request.Reboot) > 0 || record.Owner != x.view.Record.Owner {
		return
	}
	record.Owner = x.cluster.Folder
	history, reached := x.request.History, record.Reached
	if history == nil {
		return
	}
	record.Root = history.Root()
	// A pull request that is still open may never be merged, and the branch must then be free to take the cluster back.
	if x.request.PullRequest == "" && (x.appliesSpec() || reached.Hash == "" || x.supersedes(reached)) {
		head, made := history.Head()
		record.Reached = kube.Commit{Hash: head, Time: made.UTC()}
	}
}

// supersedes reports whether a spec with nothing to do takes the place of the commit that the cluster has reached.
// A stale clone must not clear the way for the next one. Nor does a commit for some other cluster make every clone
// stale for this one, as long as the history goes on from there.
func (x *execution) supersedes(reached kube.Commit) bool {
	history := x.request.History
	head, _ := history.Head()
	if reached.Time.IsZero() || !sameSpec(history, head, reached.Hash, x.cluster.Files) {
		return !x.isBehind(reached) && !history.Behind(reached.Hash, reached.Time)
	}
	// The applied revision is the nearer one, and so the quicker to find.
	goesOn := history.Includes(x.view.Record.AppliedRevision) || history.Includes(reached.Hash)
	return !goesOn && !history.Behind(reached.Hash, reached.Time)
}

// specAt loads the cluster's spec as an earlier commit had it, or returns nil.
func specAt(history History, commit, folder string, options clusters.Options) *clusters.Cluster {
	if history == nil || commit == "" {
		return nil
	}
	tree, err := history.Tree(commit)
	if err != nil {
		return nil
	}
	spec, _ := clusters.Load(tree, folder, options)
	return spec
}
