package pullrequest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

// proposal is what a pull request would make of the branch. Making one needs only git.
// Once the pull request is merged, it is the branch itself.
type proposal struct {
	pr         forge.PullRequest
	head, base string
	// before is the branch, and after is the merge.
	before, after *git.Tree
	// affected names the clusters that the merge changes, in order.
	affected []string
	// conflicts are the files of clusters that both sides changed.
	conflicts []string
	// unmergeable is why there is no merge at all.
	unmergeable error

	policy Policy
	// policyError is why the branch's policy, and so everyone's right, is missing.
	policyError error
}

// branch returns the proposal that changes nothing: the branch as it is now, with its policy.
func (s *Service) branch(ctx context.Context) (*proposal, error) {
	base, err := s.host.Tip(ctx)
	if err != nil {
		return nil, err
	}
	p := &proposal{head: base, base: base}
	if p.before, err = s.host.Repo.Tree(base); err != nil {
		return nil, err
	}
	if s.config.Policy != nil {
		p.policy = *s.config.Policy
	} else {
		p.policy, p.policyError = readPolicy(p.before)
	}
	p.after = p.before
	return p, nil
}

func (s *Service) propose(ctx context.Context, pr forge.PullRequest) (*proposal, error) {
	p, err := s.branch(ctx)
	if err != nil {
		return nil, err
	}
	p.pr, p.head = pr, pr.Head
	if err := s.fetchHead(ctx, pr); errors.Is(err, git.ErrTooLarge) {
		p.unmergeable = err
		return p, nil
	} else if err != nil {
		return nil, err
	}
	if pr.State == forge.Merged {
		p.head = p.base
		p.affected, err = s.mergedClusters(pr)
		return p, err
	}
	merged, conflicts, err := s.host.Repo.Merge(p.base, pr.Head)
	if err != nil {
		p.unmergeable = err
		return p, nil
	}
	p.after = merged
	p.affected, p.unmergeable = s.affected(p.before, p.after)
	p.conflicts = slices.DeleteFunc(conflicts, func(file string) bool { return !p.uses(file) })
	return p, nil
}

func (s *Service) fetchHead(ctx context.Context, pr forge.PullRequest) error {
	if _, err := s.host.Repo.Commit(pr.Head); err == nil {
		return nil
	}
	if _, err := s.host.Repo.Fetch(ctx, pr.HeadRef); err != nil {
		return err
	}
	// The ref may lag behind the API.
	_, err := s.host.Repo.Commit(pr.Head)
	return err
}

// mergedClusters returns the clusters that a merged pull request changed.
func (s *Service) mergedClusters(pr forge.PullRequest) ([]string, error) {
	merge, err := s.host.Repo.Commit(pr.MergeCommit)
	if err != nil || len(merge.Parents) == 0 {
		return nil, nil // A force push has taken it off the branch.
	}
	start, err := s.host.Repo.MergeBase(merge.Parents[0], pr.Head)
	if err != nil {
		return nil, err
	}
	return s.affectedBetween(start, pr.Head)
}

func (s *Service) affectedBetween(from, to string) ([]string, error) {
	before, err := s.host.Repo.Tree(from)
	if err != nil {
		return nil, err
	}
	after, err := s.host.Repo.Tree(to)
	if err != nil {
		return nil, err
	}
	return s.affected(before, after)
}

// affected returns those of our clusters that read differently in two trees.
func (s *Service) affected(before, after *git.Tree) ([]string, error) {
	old, err := clusters.List(before)
	if err != nil {
		return nil, err
	}
	current, err := clusters.List(after)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(union(old, current), func(name string) bool {
		return !differs(before, after, name) || !s.selected(name, before, after)
	}), nil
}

// differs reports whether a cluster reads differently in two trees. If all that one tree's spec
// reads is the same in the other, so is the list of what it reads.
func differs(before, after *git.Tree, name string) bool {
	return !before.SameAs(after, clusters.Files(after, name))
}

// selected goes by the branch's labels, so that a pull request cannot choose its controller.
func (s *Service) selected(name string, trees ...fs.FS) bool {
	if s.host.Selects == nil {
		return true
	}
	for _, tree := range trees {
		if c, err := loadOffline(tree, name); err == nil {
			return s.host.Selects(c)
		}
	}
	return true
}

func loadOffline(tree fs.FS, name string) (*clusters.Cluster, error) {
	return clusters.Load(tree, name, clusters.Options{Offline: true})
}

func exists(tree *git.Tree, cluster string) bool {
	return tree.ID("clusters/"+cluster+"/cluster.yaml") != ""
}

// uses reports whether a file matters to an affected cluster.
func (p *proposal) uses(file string) bool {
	return slices.ContainsFunc(p.affected, func(name string) bool {
		files := union(clusters.Files(p.before, name), clusters.Files(p.after, name))
		// Comparing content finds a file that is reached through a link.
		return slices.ContainsFunc(files, func(used string) bool {
			return used == file || (p.after.ID(used) == p.after.ID(file) && p.before.ID(used) == p.before.ID(file))
		})
	})
}

// obstacle says, in Markdown, why the merge cannot be planned. It is empty if it can.
func (p *proposal) obstacle() string {
	switch {
	case p.unmergeable != nil:
		return "This pull request cannot be read: " + code(p.unmergeable.Error()) + "."
	case len(p.conflicts) > 0:
		return fmt.Sprintf("Update this branch: both it and %s changed %s.", code(p.pr.Branch), codeList(p.conflicts))
	}
	return ""
}

// inputs changes when a move of the branch could change what is shown.
func (p *proposal) inputs() string {
	parts := []string{p.obstacle(), p.before.ID(policyFile)}
	for _, name := range p.affected {
		for _, file := range clusters.Files(p.after, name) {
			parts = append(parts, name, file, p.after.ID(file))
		}
	}
	return digest(parts...)
}

// digest is twelve hexadecimal digits.
func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:6])
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
