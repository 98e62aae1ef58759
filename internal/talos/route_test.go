package talos

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	machinery "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

var bundleText = sync.OnceValues(func() ([]byte, error) {
	bundle, err := secrets.NewBundle(secrets.NewClock(), machinery.TalosVersion1_6)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(bundle)
})

var aescbcKey = base64.StdEncoding.EncodeToString(bytes.Repeat([]byte("k"), 32))

func load(t *testing.T, layer string) (*clusters.Cluster, *machineconfig.Rendered) {
	t.Helper()
	if layer == "{}" {
		// A file that is extended must not be empty. This reaches no node.
		layer = "labels: {layer: none}"
	}
	text, err := bundleText()
	if err != nil {
		t.Fatal(err)
	}
	aescbc := "secrets:\n    aescbcencryptionsecret: " + aescbcKey
	c, err := clusters.Load(fstest.MapFS{
		"clusters/a/with-aescbc.yaml": {Data: bytes.Replace(text, []byte("secrets:"), []byte(aescbc), 1)},

		"clusters/a/secrets.yaml": {Data: text},
		"clusters/a/layer.yaml":   {Data: []byte(layer)},
		"clusters/a/base.yaml": {Data: []byte(
			"talos: {version: v1.12.6, contract: v1.12, secrets: secrets.yaml}\n" +
				"kubernetes: {version: v1.34.3}\ndefaults: {installDisk: /dev/vda}")},
		"clusters/a/cluster.yaml": {Data: []byte("apiVersion: gitopsctl/v1\nkind: Cluster\n" +
			"extends: [base.yaml, layer.yaml]\nnodes: [{name: cp1, address: 127.0.0.2, role: controlplane}]")},
	}, "a", clusters.Options{})
	if err != nil {
		t.Fatal(err)
	}
	rendered, err := machineconfig.Render(c)
	if err != nil {
		t.Fatal(err)
	}
	return c, rendered
}

// between returns a planner for a control plane that has one layer, and is to get another.
func between(t *testing.T, before, after string) *planner {
	t.Helper()
	base, baseConfigs := load(t, before)
	head, headConfigs := load(t, after)
	former := &driver.Former{Object: &corev1.Node{}}
	o, err := Assume(base, head, baseConfigs, headConfigs, []*driver.Former{former}, redact.New())
	if err != nil {
		t.Fatal(err)
	}
	return &planner{observation: o.(*observation), view: driver.View{
		Offline: true, Nodes: map[string]*corev1.Node{"cp1": former.Object},
		Key: func(text string) string { return text },
	}}
}

// proposeSteps also returns the steps as one text.
func proposeSteps(t *testing.T, p *planner) (driver.Proposal, string) {
	t.Helper()
	proposal, err := p.Propose(t.Context(), p.view)
	if err != nil {
		t.Fatal(err)
	}
	var steps []string
	for _, task := range proposal.Tasks {
		step := cmp.Or(task.Move.Component, string(task.Action))
		if task.Reboot {
			step += "+reboot"
		}
		steps = append(steps, step)
	}
	return proposal, strings.Join(steps, " ")
}

// Until the newer documents can be applied, the node keeps what they replace.
func TestAnUpgradeWithANewContractKeepsTheNetwork(t *testing.T) {
	const settings = "mirrors: {ghcr.io: [https://m.test]}\ndefaults: {nameservers: [192.0.2.53]}\n"
	p := between(t, settings+"talos: {version: v1.11.6, contract: v1.11}", settings)
	proposal, steps := proposeSteps(t, p)
	if !strings.HasPrefix(steps, "upgrade+reboot configure") || len(proposal.Tasks[0].Changes) != 1 {
		t.Errorf("got %q, and first %+v", steps, proposal.Tasks[0].Changes)
	}
}

// diff --base blocks what a live plan would, as far as two revisions tell.
func TestTheBlockersOfAnUpgradeOffline(t *testing.T) {
	const next = "talos: {version: v1.12.7}\n"
	for _, c := range []struct{ before, after, want string }{
		{"talos: {version: v1.14.0}", "talos: {version: v1.13.7}", "etcd-version"},
		{"{}", "defaults: {patches: [{cluster: {etcd: {image: 'etcd.test/etcd:v3.5.21'}}}]}", "etcd-version"},
		{"talos: {version: v1.13.7}", "{}", ""},
		{"defaults: {secureBoot: true}", next, "secure-boot"},
		{"defaults: {platform: nocloud}", next, "platform"},
		{"{}", next + "defaults: {platform: nocloud}", ""},
		{"defaults: {installDisk: null}", next + "defaults: {installDisk: null}", "installer"},
	} {
		proposal, _ := proposeSteps(t, between(t, c.before, c.after))
		var names []string
		for _, blocker := range proposal.Blockers {
			names = append(names, blocker.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%s to %s: got %+v, want %q", c.before, c.after, proposal.Blockers, c.want)
		}
	}
}

func TestTheOlderUpgradeIsBlockedBesideALearner(t *testing.T) {
	p := between(t, "{}", "talos: {version: v1.12.7}")
	p.view.Members = []driver.Member{
		{Node: "cp1", Healthy: true}, {Node: "cp2", Healthy: true}, {Node: "cp3", Healthy: true, Learner: true},
	}
	proposal, _ := proposeSteps(t, p)
	if len(proposal.Blockers) != 1 || proposal.Blockers[0].Name != "unhealthy-member" {
		t.Errorf("got %+v", proposal.Blockers)
	}
}

func TestTheRouteOfANode(t *testing.T) {
	const newKind = "defaults: {patches: [{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {A: b}}]}\n"
	for layer, want := range map[string]string{
		"{}":                            "",
		"defaults: {labels: {rack: a}}": "configure",
		"defaults: {patches: [{machine: {env: {A: b}}}]}":                 "configure+reboot",
		"talos: {version: v1.12.7}\ndefaults: {labels: {rack: a}}":        "upgrade+reboot",
		"talos: {version: v1.12.7}\nmirrors: {ghcr.io: [https://m.test]}": "configure upgrade+reboot",
		newKind + "talos: {version: v1.13.7}":                             "upgrade+reboot configure+reboot",
		"kubernetes: {version: v1.35.2}": "kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet " +
			"apply",
	} {
		if p, got := proposeSteps(t, between(t, "{}", layer)); got != want || len(p.Blockers) > 0 {
			t.Errorf("%s: got %q, want %q (%v)", layer, got, want, p.Blockers)
		}
	}
}
