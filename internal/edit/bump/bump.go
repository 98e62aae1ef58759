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
	// own tells apart the nodes' releases on one line.
	own version.Version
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
	for _, folder := range folders {
		b.noteOwnReleases(b.fleet[folder])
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
	if text := fmt.Sprintf("%s: %s", at, fmt.Sprintf(format, args...)); !slices.Contains(b.Notes, text) {
		b.Notes = append(b.Notes, text)
	}
}

// bare leaves the "v" to the file, which may or may not have one.
func bare(v version.Version) string { return strings.TrimPrefix(v.String(), "v") }

func (b *bumper) bump(ctx context.Context, c *clusters.Cluster, p pin) error {
	// A variable that two pins share may have moved this one already. Of the nodes' own, only a canary's moves alone.
	if !slices.Contains(pinsOf(c), p) || p.node != "" && p.version.Compare(distributionPin(c).version) <= 0 {
		return nil
	}
	at, found := find(b.tree, c, p)
	if !found {
		at.Position, p.fixed = c.Position(p.path), "the version is not written in one piece"
	}
	key := visit{Position: at.Position, repository: p.repository}
	if p.node != "" {
		key.own = p.version
	}
	if b.visited[key] {
		return nil
	}
	b.visited[key] = true
	newer, err := b.releases.newer(ctx, download.New(c, "", download.AnyHost), p)
	if err != nil {
		return err
	}
	for _, to := range b.candidates(at.Position, p, newer) {
		reason := p.fixed
		if reason == "" {
			reason = b.try(c, at, p, to)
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
	case !hasMinor || !b.Minor || p.node != "":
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

// readersOf returns the clusters that read any of the files, in the order of their folders.
func (b *bumper) readersOf(files ...string) (readers []*clusters.Cluster) {
	for _, folder := range slices.Sorted(maps.Keys(b.fleet)) {
		if readsAny(b.fleet[folder].Files, files) {
			readers = append(readers, b.fleet[folder])
		}
	}
	return readers
}

func readsAny(read, files []string) bool {
	return slices.ContainsFunc(files, func(name string) bool { return slices.Contains(read, name) })
}

// try makes a move together with those that it carries along, or says why not.
func (b *bumper) try(c *clusters.Cluster, at spot, p pin, to version.Version) (reason string) {
	tree, _ := rewrite(b.tree, c, p, to)
	tree, carried := b.carry(tree, at, to)
	moves := append([]Move{{Position: at.Position, Name: p.name, From: p.version, To: to}}, carried...)
	var files []string
	for _, move := range moves {
		files = append(files, move.Position.File)
	}
	for _, folder := range b.unloadable {
		if readsAny(clusters.Files(b.tree, folder), files) {
			return "the cluster " + folder + " shares the file, and is not valid"
		}
	}
	fleet := maps.Clone(b.fleet)
	for _, before := range b.readersOf(files...) {
		after, err := load(tree, before.Folder)
		if err != nil {
			first, _, _ := strings.Cut(err.Error(), "\n")
			return first
		}
		if fault := objection(before, after); fault != "" {
			return fmt.Sprintf("in %s, %s", before.Folder, fault)
		}
		fleet[before.Folder] = after
		now := pinsOf(after)
		gone := slices.DeleteFunc(pinsOf(before), func(p pin) bool { return slices.Contains(now, p) })
		for i, move := range moves {
			takes := func(p pin) bool { return p.version == move.From && (i == 0 || p.node != "") }
			if slices.Contains(before.Files, move.Position.File) && slices.ContainsFunc(gone, takes) {
				moves[i].Clusters = append(move.Clusters, before.Folder)
			}
		}
	}
	b.tree, b.fleet, b.Moves = tree, fleet, append(b.Moves, moves...)
	return ""
}
