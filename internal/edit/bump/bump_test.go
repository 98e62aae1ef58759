package bump

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const k3sSpec = `apiVersion: gitopsctl/v1
kind: Cluster
extends: ../../shared.yaml
k3s: {secrets: ../../token.yaml}
nodes: [{name: a, address: 192.0.2.1, role: controlplane}]
`

// newBumper has a K3s cluster for each of the specs' endings, named 0, 1 and so on. All extend one shared file.
func newBumper(shared string, endings ...string) *bumper {
	tree := fstest.MapFS{"shared.yaml": {Data: []byte(shared)}, "token.yaml": {Data: []byte("token: abcdefgh")}}
	b := &bumper{tree: draft{base: tree}, fleet: map[string]*clusters.Cluster{}}
	for i, ending := range endings {
		folder := fmt.Sprint(i)
		tree["clusters/"+folder+"/cluster.yaml"] = &fstest.MapFile{Data: []byte(k3sSpec + ending)}
		if c, err := load(tree, folder); err == nil {
			b.fleet[folder] = c
		} else {
			b.unloadable = append(b.unloadable, folder)
		}
	}
	return b
}

// move tries to move the K3s version of the first cluster.
func (b *bumper) move(t *testing.T, to string) (reason string) {
	t.Helper()
	if b.fleet["0"] == nil {
		t.Fatal("the first cluster does not load")
	}
	k3s := distributionPin(b.fleet["0"])
	at, found := find(b.tree, b.fleet["0"], k3s)
	if !found {
		return "not found"
	}
	return b.try(b.fleet["0"], at, k3s, version.MustParse(to))
}

func TestAMoveChangesTheVersionAndNoOtherByte(t *testing.T) {
	for _, shared := range []string{
		"\ufeff# v1.33.7+k3s1\r\nk3s:   {version: \"vOLD\"}  # v1.33.7+k3s1\r\n\r\n",
		"x-é: &v vOLD\nx-other: v1.33.7+k3s1\nk3s: {version: *v}\n",
		"x-k3s: &k3s {version: vOLD}\nk3s: {<<: *k3s}\n",
		"vars: {é: v1.33.7+k3s1, k3s: OLD}\nk3s:\n  version: v${{ vars.k3s }}\n",
		"---\n---\nk3s: {version: vOLD}\n",
	} {
		b := newBumper(strings.Replace(shared, "OLD", "1.33.7+k3s1", 1), "", "")
		if reason := b.move(t, "v1.33.10+k3s2"); reason != "" {
			t.Errorf("%q: %s", shared, reason)
			continue
		}
		if got := string(b.tree.edited["shared.yaml"].Data); got != strings.Replace(shared, "OLD", "1.33.10+k3s2", 1) {
			t.Errorf("%q became %q", shared, got)
		}
		if got := b.Moves[0].Clusters; !slices.Equal(got, []string{"0", "1"}) {
			t.Errorf("the move reaches %q", got)
		}
	}
}

func TestAMoveIsHeldBack(t *testing.T) {
	const shared = "k3s: {version: v1.33.7+k3s1}\n"
	for want, b := range map[string]*bumper{
		"not found":                     newBumper("vars: {v: '33'}\nk3s: {version: 'v1.${{ vars.v }}.7+k3s1'}", ""),
		"the cluster 1 shares the file": newBumper(shared, "", "unknown: 1"),
		"in 1, ":                        newBumper(shared, "", "cilium: {version: 1.18.11}"),
	} {
		if got := b.move(t, "v1.34.1+k3s1"); !strings.Contains(got, want) || len(b.Moves)+len(b.tree.edited) > 0 {
			t.Errorf("got %q and %v, want %q", got, b.Moves, want)
		}
	}
}

func TestCandidatesSkipNoMinor(t *testing.T) {
	var newer []version.Version
	for text := range strings.FieldsSeq("v1.2.4 v1.2.5 v1.3.0 v1.3.1 v1.4.0") {
		newer = append(newer, version.MustParse(text))
	}
	for _, c := range []struct {
		minor, patchFirst bool
		newer             []version.Version
		want              string
	}{
		{false, false, newer, "[v1.2.5]"},
		{true, false, newer, "[v1.3.1 v1.2.5]"},
		{true, true, newer, "[v1.2.5]"},
		{true, true, newer[2:], "[v1.3.1]"},
		{true, false, newer[4:], "[]"},
	} {
		b := &bumper{Options: Options{Minor: c.minor}}
		p := pin{version: version.MustParse("v1.2.3"), patchFirst: c.patchFirst}
		if got := fmt.Sprint(b.candidates(clusters.Position{}, p, c.newer)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
