// Package bump moves the versions in a fleet's specs to newer releases.
// It reads the fleet and asks GitHub for its releases, and leaves the writing to its caller.
package bump

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Options says how far to move.
type Options struct {
	// Minor allows the next minor.
	Minor bool
	// Token is for GitHub's API.
	Token string
}

// Move is one version that changes.
type Move struct {
	Position clusters.Position
	Name     string
	From, To version.Version
	// Clusters are all that take the version from there, whether they were asked for or not.
	Clusters []string
}

// Result is a bump that has not been written yet.
type Result struct {
	Moves []Move
	// Notes say which releases were passed over, and why.
	Notes []string
	// Files holds the new content of each changed file.
	Files map[string][]byte
	// Clusters are those that change, as they will load.
	Clusters []*clusters.Cluster
}

type bumper struct {
	Options
	Result
	tree     draft
	releases releases
	// fleet holds every cluster that loads, since a file may be shared with one that was not asked for.
	fleet map[string]*clusters.Cluster
	// unloadable holds the other clusters.
	unloadable []string
	// visited keeps a shared version from moving once for each of its clusters.
	visited map[visit]bool
}

type visit struct {
	clusters.Position
	repository string
}

// Fleet works out the bump of the named clusters. Each move is tried on a copy, and kept only
// if every cluster that it reaches still loads and has versions that go together.
func Fleet(ctx context.Context, tree fs.FS, folders []string, options Options) (*Result, error) {
	b := &bumper{
		Options: options, tree: draft{base: tree}, fleet: map[string]*clusters.Cluster{}, visited: map[visit]bool{},
		releases: releases{token: options.Token, pages: map[string][]release{}},
	}
	all, err := clusters.List(tree)
	if err != nil {
		return nil, err
	}
	for _, folder := range all {
		switch c, err := load(tree, folder); {
		case err == nil:
			b.fleet[folder] = c
		case slices.Contains(folders, folder):
			return nil, err
		default:
			b.unloadable = append(b.unloadable, folder)
		}
	}
	for _, folder := range folders {
		for _, p := range pinsOf(b.fleet[folder]) {
			if err := b.bump(ctx, b.fleet[folder], p); err != nil {
				return nil, err
			}
		}
	}
	b.Files = map[string][]byte{}
	for name, file := range b.tree.edited {
		b.Files[name] = file.Data
	}
	for _, folder := range all {
		if slices.ContainsFunc(b.Moves, func(m Move) bool { return slices.Contains(m.Clusters, folder) }) {
			b.Clusters = append(b.Clusters, b.fleet[folder])
		}
	}
	return &b.Result, nil
}

func load(tree fs.FS, folder string) (*clusters.Cluster, error) {
	return clusters.Load(tree, folder, clusters.Options{Offline: true})
}

func (b *bumper) note(at clusters.Position, format string, args ...any) {
	b.Notes = append(b.Notes, fmt.Sprintf("%s: %s", at, fmt.Sprintf(format, args...)))
}

// bare leaves the "v" to the file, which may or may not have one.
func bare(v version.Version) string { return strings.TrimPrefix(v.String(), "v") }

func (b *bumper) bump(ctx context.Context, c *clusters.Cluster, p pin) error {
	// A variable that two pins share may have moved this one already.
	if !slices.Contains(pinsOf(c), p) {
		return nil
	}
	at, found := find(b.tree, c, p.path, bare(p.version))
	if !found {
		at.Position, p.fixed = c.Position(p.path), "the version is not written in one piece"
	}
	if b.visited[visit{at.Position, p.repository}] {
		return nil
	}
	b.visited[visit{at.Position, p.repository}] = true
	newer, err := b.releases.newer(ctx, download.New(c, "", download.AnyHost), p)
	if err != nil {
		return err
	}
	for _, to := range b.candidates(at.Position, p, newer) {
		reason := p.fixed
		if reason == "" {
			reason = b.try(at, p, to)
		}
		if reason == "" {
			break
		}
		b.note(at.Position, "%s %s is held back: %s", p.name, to, reason)
	}
	return nil
}

// candidates returns the releases to try, best first.
func (b *bumper) candidates(at clusters.Position, p pin, newer []version.Version) (candidates []version.Version) {
	patch, hasPatch := latest(newer, p.version)
	minor, hasMinor := latest(newer, version.Version{Major: p.version.Major, Minor: p.version.Minor + 1})
	switch {
	case !hasMinor || !b.Minor:
	case hasPatch && p.patchFirst:
		b.note(at, "%s %s is held back: apply %s first, then bump again", p.name, minor, patch)
	default:
		candidates = append(candidates, minor)
	}
	if hasPatch {
		candidates = append(candidates, patch)
	}
	return candidates
}

// try makes a move, or says why not.
func (b *bumper) try(at spot, p pin, to version.Version) (reason string) {
	for _, folder := range b.unloadable {
		if slices.Contains(clusters.Files(b.tree, folder), at.File) {
			return "the cluster " + folder + " shares the file, and is not valid"
		}
	}
	tree := b.tree.with(at.File, at.replace(bare(p.version), bare(to)))
	fleet := maps.Clone(b.fleet)
	move := Move{Position: at.Position, Name: p.name, From: p.version, To: to}
	for _, folder := range slices.Sorted(maps.Keys(fleet)) {
		before := fleet[folder]
		if !slices.Contains(before.Files, at.File) {
			continue
		}
		after, err := load(tree, folder)
		if err != nil {
			first, _, _ := strings.Cut(err.Error(), "\n")
			return first
		}
		if fault := objection(before, after); fault != "" {
			return fmt.Sprintf("in %s, %s", folder, fault)
		}
		if fleet[folder] = after; !slices.Equal(pinsOf(before), pinsOf(after)) {
			move.Clusters = append(move.Clusters, folder)
		}
	}
	b.tree, b.fleet, b.Moves = tree, fleet, append(b.Moves, move)
	return ""
}
