package bump

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// A node's own release is judged against the cluster's. One that is newer is a canary's, and takes the patches of its
// minor. One that the cluster's would pass moves with it. One that is older already holds its nodes back on purpose.

// distributionPin is the cluster's release of Talos or K3s.
func distributionPin(c *clusters.Cluster) pin {
	p := pin{name: "Talos", path: "talos.version", repository: "siderolabs/talos"}
	if c.K3s != nil {
		p = pin{name: "K3s", path: "k3s.version", repository: "k3s-io/k3s", patchFirst: true}
	}
	p.version = version.MustParse(c.VersionOf(clusters.Node{}))
	return p
}

// nodePins lists the releases that nodes have of their own, each by the first node that takes it from its place.
func nodePins(c *clusters.Cluster) (pins []pin) {
	type written struct {
		clusters.Position
		release string
	}
	seen := map[written]bool{}
	for _, n := range c.Nodes {
		at, own := n.VersionPosition()
		if key := (written{at, c.VersionOf(n)}); own && n.State != clusters.Absent && !seen[key] {
			seen[key] = true
			p := distributionPin(c)
			p.name, p.node, p.version = "talosVersion", "nodes."+n.Name, version.MustParse(key.release)
			if c.K3s != nil {
				p.name = "k3sVersion"
			}
			p.path = p.node + "." + p.name
			pins = append(pins, p)
		}
	}
	return pins
}

// carry moves the nodes' own releases that a cluster's would pass, if that is what moves at a spot.
func (b *bumper) carry(tree draft, at spot, to version.Version) (draft, []Move) {
	var moves []Move
	for _, c := range b.readersOf(at.File) {
		shared := distributionPin(c)
		if own, found := find(b.tree, c, shared); !found || own.Position != at.Position || own.start != at.start {
			continue
		}
		for _, p := range nodePins(c) {
			if p.version.Compare(shared.version) < 0 || p.version.Compare(to) >= 0 {
				continue
			}
			var places []clusters.Position
			tree, places = rewrite(tree, c, p, to)
			for _, place := range places {
				moves = append(moves, Move{Position: place, Name: p.name, From: p.version, To: to})
			}
		}
	}
	return tree, moves
}

// leftBehind names a node whose own release a move has made older than the cluster's, or is "".
func leftBehind(before, after *clusters.Cluster) string {
	behind := func(c *clusters.Cluster, n clusters.Node) bool {
		return version.MustParse(c.VersionOf(n)).Compare(distributionPin(c).version) < 0
	}
	for i, n := range after.Nodes {
		if at, own := n.VersionPosition(); own && n.State != clusters.Absent &&
			behind(after, n) && !behind(before, before.Nodes[i]) {
			return fmt.Sprintf("%s would stay behind, since its version at %s cannot be moved", n.Name, at)
		}
	}
	return ""
}

// noteOwnReleases points to those that no longer make a canary, so that none is forgotten.
func (b *bumper) noteOwnReleases(c *clusters.Cluster) {
	shared := distributionPin(c)
	for _, p := range nodePins(c) {
		at, found := find(b.tree, c, p)
		moved := slices.ContainsFunc(b.Moves, func(m Move) bool {
			return m.To == p.version && slices.Contains(m.Clusters, c.Folder)
		})
		switch order := p.version.Compare(shared.version); {
		case order < 0:
			b.note(c.Position(p.path), "%s %s is not moved: it holds nodes behind %s %s",
				p.name, p.version, shared.path, shared.version)
		case order == 0 && found && moved:
			b.note(at.Position, "%s is now the same as %s, and can be removed", p.name, shared.path)
		}
	}
}
