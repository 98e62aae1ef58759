package machineconfig

import (
	"crypto/sha256"
	"fmt"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// An inquiry builds a node's config again for each number of patches that it tries. It steps back through few patches
// one at a time, and halves more. It ends at maxBuilds, however many patches and findings there are.
const (
	fewPatches = 16
	maxBuilds  = 48
)

// maxLines is how many of a node's findings get their line. Each costs a search of the whole patch.
const maxLines = 200

// inquiry finds the patches that brought one node's findings about.
type inquiry struct {
	cluster *talosCluster
	node    *clusters.Node
	// patches is the same for the nodes that have the same role and patches.
	patches [sha256.Size]byte
	// unjudged counts, among the first so many patches, those that hold placeholders.
	unjudged []int
	// messages holds what is found with only the first so many patches.
	messages map[int]map[string]bool
	// builds counts a build with many trips through JSON as several.
	builds int
	// lines counts the findings whose line was looked for.
	lines int
}

// suspects says that a finding is absent with the first clear patches, and present with the first guilty ones.
// If it is there with none, clear is -1.
type suspects struct{ clear, guilty int }

// blame gives a finding its patch's position. It returns false if that patch holds placeholders, and so cannot be
// judged.
func (q *inquiry) blame(f finding) (finding, bool) {
	if q.messages == nil {
		q.begin()
	}
	key := string(q.patches[:]) + f.message
	cached, ok := q.cluster.blamed.Load(key)
	if !ok {
		cached = q.narrow(f.message)
		q.cluster.blamed.Store(key, cached)
	}
	s := cached.(suspects)
	if guessed := q.cluster.standsIn(f.message); guessed || s.guilty == 0 {
		return f, !guessed
	}
	if s.guilty-s.clear == 1 {
		located := f
		if q.lines++; q.lines > maxLines {
			located = finding{}
		}
		f.position = q.cluster.positionOf(located, q.node, s.clear)
	}
	return f, q.unjudged[s.guilty] == q.unjudged[max(s.clear, 0)]
}

func (q *inquiry) begin() {
	q.messages, q.unjudged = map[int]map[string]bool{}, make([]int, len(q.node.Patches)+1)
	names := []byte(q.node.Role)
	for i, p := range q.node.Patches {
		names = fmt.Appendln(names, p.Position)
		q.unjudged[i+1] = q.unjudged[i]
		if q.cluster.spec.Placeholders && (p.Sealed || q.cluster.standsIn(string(p.YAML))) {
			q.unjudged[i+1]++
		}
	}
	q.patches = sha256.Sum256(names)
}

func (q *inquiry) narrow(message string) suspects {
	s := suspects{clear: -1, guilty: len(q.node.Patches)}
	for s.guilty-s.clear > 1 {
		count := s.guilty - 1
		if len(q.node.Patches) > fewPatches {
			count = (s.clear + s.guilty) / 2
		}
		switch found := q.foundWith(count); {
		case found == nil:
			return s
		case found[message]:
			s.guilty = count
		default:
			s.clear = count
		}
	}
	return s
}

// foundWith returns the messages of the config with only the first patches, or nil if no build is left.
func (q *inquiry) foundWith(count int) map[string]bool {
	if q.messages[count] == nil && q.builds < maxBuilds {
		q.messages[count] = map[string]bool{}
		d, _ := q.cluster.build(q.node, q.node.Patches[:count])
		if q.builds++; d == nil {
			return q.messages[count]
		}
		q.builds += d.trips / 4
		for _, f := range q.cluster.check(q.node, d) {
			q.messages[count][f.message] = true
		}
	}
	return q.messages[count]
}
