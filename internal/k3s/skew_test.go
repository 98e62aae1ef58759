package k3s

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// loadNodes reads nodes such as "s1=33.1 a1=32.0!": a server or an agent, its release, and whether it is paused.
func loadNodes(t *testing.T, nodes string) (*clusters.Cluster, *machineconfig.Rendered) {
	t.Helper()
	text := "apiVersion: gitopsctl/v1\nkind: Cluster\nk3s: {version: v1.32.0+k3s1, secrets: secrets.yaml}\n" +
		"vip: {address: 127.0.0.100}\nnodes:\n"
	for i, node := range strings.Fields(nodes) {
		name, release, _ := strings.Cut(node, "=")
		release, paused := strings.CutSuffix(release, "!")
		text += fmt.Sprintf("- {name: %s, address: 127.0.0.%d, role: %s, state: %s, k3sVersion: v1.%s+k3s3}\n",
			name, i+2, map[byte]string{'s': "controlplane", 'a': "worker"}[name[0]],
			map[bool]string{true: "paused", false: "present"}[paused], release)
	}
	return loadEdge(t, fstest.MapFS{"clusters/edge/cluster.yaml": {Data: []byte(text)}})
}

func TestSkewOnTheWayToASpec(t *testing.T) {
	for name, c := range map[string]struct{ runs, wanted, blocked string }{
		"a canary server":            {"s1=32.0 s2=32.0 a1=32.0", "s1=33.1 s2=32.0 a1=32.0", ""},
		"beside a paused server":     {"s1=32.0 s2=32.0 a1=32.0", "s1=33.1 s2=32.0! a1=32.0", ""},
		"beside a paused canary":     {"s1=33.1 s2=32.0 a1=32.0", "s1=33.1! s2=32.0 a1=32.1", ""},
		"agents pass a paused one":   {"s1=33.1 s2=32.0 a1=32.0", "s1=33.1 s2=33.1! a1=33.1", "version-skew s2"},
		"a new agent passes it":      {"s1=33.1 s2=32.0", "s1=33.1 s2=33.1! a1=33.1", "version-skew a1"},
		"a canary skips a minor":     {"s1=32.0 a1=30.0", "s1=32.0 a1=32.0", "version-step a1"},
		"servers spread meanwhile":   {"s1=32.0 s2=31.0", "s1=33.1 s2=32.0", "version-skew s1"},
		"an agent trails meanwhile":  {"s1=32.0 a1=29.0", "s1=33.1 a1=30.0", "version-skew s1"},
		"a paused agent trails":      {"s1=32.0 s2=32.0 a1=29.0", "s1=33.1 s2=32.0 a1=32.0!", "version-skew a1"},
		"an older server joins":      {"s1=33.1 s2=33.1", "s1=33.1 s2=33.1 s3=32.0", "version-skew s3"},
		"it joins beside its like":   {"s1=33.1 s2=32.0", "s1=33.1 s2=32.0 s3=32.0", ""},
		"a peer's etcd is not ready": {"s1=33.7 s2=33.1", "s1=34.3 s2=33.1", "version-step s1"},
		"every member's is":          {"s1=33.7 s2=33.7", "s1=34.3 s2=33.7", ""},
	} {
		base, baseConfigs := loadNodes(t, c.runs)
		head, headConfigs := loadNodes(t, c.wanted)
		formers := make([]*driver.Former, len(head.Nodes))
		view := driver.View{Offline: true, Nodes: map[string]*corev1.Node{}}
		for i, n := range base.Nodes {
			formers[i] = &driver.Former{Index: i, Object: &corev1.Node{}}
			view.Nodes[n.Name] = formers[i].Object
		}
		assumed, err := Assume(base, head, baseConfigs, headConfigs, formers, redact.New())
		if err != nil {
			t.Fatal(err)
		}
		p, err := assumed.Propose(t.Context(), view)
		var blocked []string
		for _, b := range p.Blockers {
			blocked = append(blocked, b.Name+" "+b.Target)
		}
		if got := strings.Join(blocked, ", "); err != nil || got != c.blocked {
			t.Errorf("%s: got %v and %+v, want %q", name, err, p.Blockers, c.blocked)
		}
	}
}

func TestAConfigIsRenderedForItsNodesRelease(t *testing.T) {
	c, _ := loadNodes(t, "s1=34.3 s2=35.0")
	for i, refused := range []bool{false, true} {
		c.Nodes[i].Kubelet.ExtraArgs = map[string]string{"pod-infra-container-image": "pause"}
		if _, err := machineconfig.Render(c); refused != strings.Contains(fmt.Sprint(err), "removed in 1.35") {
			t.Errorf("%s: got %v", c.Nodes[i].Name, err)
		}
	}
}

// namedSums gives each binary a digest that names it.
type namedSums struct{ Releases }

func (namedSums) Checksum(_ context.Context, version string, arch k3sconf.Arch) (string, bool, error) {
	return version + " " + arch.Name, true, nil
}

func TestEachReleaseHasItsOwnChecksum(t *testing.T) {
	c, rendered := loadNodes(t, "s1=33.1 s2=32.0")
	d := New(c, rendered, redact.New(), Options{
		Releases: namedSums{}, Host: func(clusters.Node) host.Host { return nil },
	})
	p := &proposal{observation: &observation{Driver: d}, checksums: map[build]string{}}
	for i, want := range []string{"v1.33.1+k3s3 amd64", "v1.32.0+k3s3 amd64"} {
		if got := p.checksum(t.Context(), &observed{node: d.nodes[i]}, k3sconf.Arch{Name: "amd64"}); got != want {
			t.Errorf("got the checksum of %s, want that of %s", got, want)
		}
	}
}
