package k3s

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

func load(t *testing.T, layer string) (*clusters.Cluster, *machineconfig.Rendered) {
	t.Helper()
	if layer == "{}" {
		// A file that is extended must not be empty. This reaches no node.
		layer = "labels: {layer: none}"
	}
	return loadEdge(t, fstest.MapFS{
		"clusters/edge/layer.yaml": {Data: []byte(layer)},
		"clusters/edge/base.yaml": {Data: []byte(
			"k3s: {version: v1.32.0+k3s1, secrets: secrets.yaml}\ndefaults: {ssh: {user: root}}")},
		"clusters/edge/cluster.yaml": {Data: []byte("apiVersion: gitopsctl/v1\nkind: Cluster\n" +
			"extends: [base.yaml, layer.yaml]\nnodes: [{name: s1, address: 127.0.0.2, role: controlplane}]")},
	})
}

// loadEdge gives the cluster "edge" its token, and renders it.
func loadEdge(t *testing.T, fleet fstest.MapFS) (*clusters.Cluster, *machineconfig.Rendered) {
	t.Helper()
	fleet["clusters/edge/secrets.yaml"] = &fstest.MapFile{Data: []byte("token: hunter2-hunter2")}
	c, err := clusters.Load(fleet, "edge", clusters.Options{})
	if err != nil {
		t.Fatal(err)
	}
	rendered, err := machineconfig.Render(c)
	if err != nil {
		t.Fatal(err)
	}
	return c, rendered
}

// proposeFor plans a layer for a server that has the base spec, and then had tamper done to it.
func proposeFor(t *testing.T, layer string, tamper func(*survey)) driver.Proposal {
	t.Helper()
	return proposeBetween(t, "{}", layer, tamper)
}

func proposeBetween(t *testing.T, earlier, layer string, tamper func(*survey)) driver.Proposal {
	t.Helper()
	base, baseConfigs := load(t, earlier)
	head, headConfigs := load(t, layer)
	former := &driver.Former{Object: &corev1.Node{}}
	assumed, err := Assume(base, head, baseConfigs, headConfigs, []*driver.Former{former},
		redact.New(head.Sensitive...))
	if err != nil {
		t.Fatal(err)
	}
	ob := assumed.(*observation)
	if o := ob.seen[0]; tamper != nil {
		tamper(o.survey)
		o.survey.config = parseConfig(o.survey.files, o.survey.unit)
		ob.seen[0] = identify(o.node, o.survey, nil)
		ob.compare(ob.seen[0])
	}
	p, err := ob.Propose(t.Context(), driver.View{Offline: true, Nodes: map[string]*corev1.Node{"s1": former.Object}})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWhatAServerNeeds(t *testing.T) {
	appendTo := func(name, text string) func(*survey) {
		return func(s *survey) { s.files[name] = append(s.files[name], text...) }
	}
	for name, c := range map[string]struct {
		layer   string
		tamper  func(*survey)
		action  plan.Action
		blocker string
	}{
		"nothing":          {layer: "{}"},
		"a label":          {layer: "defaults: {labels: {rack: a}}", action: plan.Label},
		"a flag":           {layer: "defaults: {k3sConfig: {debug: true}}", action: plan.Configure},
		"a patch release":  {layer: "k3s: {version: v1.32.1+k3s1}", action: plan.Upgrade},
		"a skipped minor":  {layer: "k3s: {version: v1.34.3+k3s1}", action: plan.Upgrade, blocker: "version-step"},
		"an earlier build": {layer: "k3s: {version: v1.31.9+k3s1}", action: plan.Upgrade, blocker: "version-step"},
		"a new pod CIDR":   {layer: "kubernetes: {podCIDRs: [10.8.0.0/16]}", action: plan.Configure, blocker: "cidr"},

		"a comment by hand": {layer: "{}", tamper: appendTo(k3sconf.ConfigFile, "# checked\n")},
		"a flag by hand": {
			layer: "{}", tamper: appendTo(k3sconf.ConfigFile, "debug: true\n"), action: plan.Configure,
		},
		"a broken file": {layer: "{}", tamper: appendTo(k3sconf.ConfigFile, "[\n"), action: plan.Configure},
		"a stopped unit": {
			layer: "{}", tamper: func(s *survey) { s.status.State = "inactive" }, action: plan.Restart,
		},
		"a restart that was not seen through": {
			layer: "{}", action: plan.Finish,
			tamper: func(s *survey) { s.open = &journal{Action: plan.Configure, Boot: "an earlier one"} },
		},
		"files that were swapped without a restart": {
			layer: "{}", action: plan.Restart,
			tamper: func(s *survey) { s.open = &journal{Action: plan.Configure, Boot: bootOf(s.status)} },
		},
	} {
		p := proposeFor(t, c.layer, c.tamper)
		var actions, blockers []string
		for _, task := range p.Tasks {
			actions = append(actions, string(task.Action))
			if task.Disrupts != task.Restart {
				t.Errorf("%s: a restart that the quorum gate does not see: %+v", name, task)
			}
		}
		for _, blocker := range p.Blockers {
			blockers = append(blockers, blocker.Name)
		}
		if strings.Join(actions, " ") != string(c.action) || strings.Join(slices.Compact(blockers), " ") != c.blocker {
			t.Errorf("%s: got the steps %q and the blockers %q", name, actions, blockers)
		}
	}
}

func TestAServerThatIsDownIsNotDrained(t *testing.T) {
	for _, ready := range []bool{true, false} {
		task := proposeFor(t, "k3s: {version: v1.32.1+k3s1}", func(s *survey) { s.status.Ready = ready }).Tasks[0]
		if task.Drain != ready || !task.Snapshot {
			t.Errorf("ready %t: got %+v", ready, task.Step)
		}
	}
}

func TestATokenIsNeverShown(t *testing.T) {
	p := proposeFor(t, "{}", func(s *survey) { s.files[k3sconf.TokenFile] = []byte("swordfish") })
	text := fmt.Sprint(p.Tasks[0].Changes, p.Blockers)
	if len(p.Blockers) != 1 || strings.Contains(text, "swordfish") || strings.Contains(text, "hunter2") {
		t.Errorf("got %s", text)
	}
}
