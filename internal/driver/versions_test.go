package driver

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

func TestSkewIsCountedFromTheCluster(t *testing.T) {
	object := func(kubelet string, labels ...string) *corev1.Node {
		node := &corev1.Node{}
		node.Status.NodeInfo.KubeletVersion, node.Labels = kubelet, map[string]string{}
		for _, label := range labels {
			node.Labels[label] = ""
		}
		return node
	}
	listed := func(state clusters.State, presence Presence) []Mover {
		return []Mover{MoverOf(clusters.Node{Name: "a", State: state}, "a.test", presence)}
	}
	controlPlane := object("v1.34.3", nodemeta.ControlPlaneLabel)
	for name, c := range map[string]struct {
		object *corev1.Node
		member string
		listed []Mover
		to     string
		want   string
	}{
		"a control plane that moves": {object: controlPlane, listed: listed(clusters.Present, Configured)},
		"one that is removed":        {object: controlPlane, listed: listed(clusters.Absent, Unreachable)},
		"one that has never joined":  {listed: listed(clusters.Paused, Blank)},
		"one that has moved already": {object: object("v1.35.0", nodemeta.ControlPlaneLabel)},
		"one that misses a patch":    {object: controlPlane, to: "v1.34.4"},
		"one that is not listed":     {object: controlPlane, want: "a.test"},
		"one is paused": {
			object: controlPlane, listed: listed(clusters.Paused, Configured), want: "a",
		},
		"one that does not answer":       {member: "a", listed: listed(clusters.Present, Unreachable), want: "a"},
		"a member without a Node":        {member: "b", want: "b"},
		"a member without the label":     {object: object("v1.34.3"), member: "a.test", want: "a.test"},
		"a worker that may trail":        {object: object("v1.32.0")},
		"a worker that trails too far":   {object: object("v1.31.0"), want: "a.test"},
		"a worker that would be too new": {object: object("v1.35.0"), to: "v1.34.4", want: "a.test"},
	} {
		view := View{Nodes: map[string]*corev1.Node{}}
		if c.object != nil {
			view.Nodes["a.test"] = c.object
		}
		if c.member != "" {
			view.Members = []Member{{Node: c.member}}
		}
		var blocked []string
		to := version.MustParse(cmp.Or(c.to, "v1.35.2"))
		for _, b := range view.Skew(version.MustParse("v1.34.3"), to, to, c.listed) {
			blocked = append(blocked, b.Target)
		}
		if got := strings.Join(blocked, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRemovedAPIs(t *testing.T) {
	got := removedAPIs([]byte(`# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="flowcontrol.apiserver.k8s.io",removed_release="1.32",`+
		`resource="flowschemas",subresource="",version="v1beta3"} 1
`), "1.32")
	if !slices.Equal(got, []string{"flowcontrol.apiserver.k8s.io/v1beta3 flowschemas"}) {
		t.Errorf("got %v", got)
	}
}
