package talos

import (
	"cmp"
	"fmt"
	"strings"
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

func TestTheRouteOfANode(t *testing.T) {
	bundle, err := secrets.NewBundle(secrets.NewClock(), machinery.TalosVersion1_6)
	if err != nil {
		t.Fatal(err)
	}
	text, err := yaml.Marshal(bundle)
	if err != nil {
		t.Fatal(err)
	}
	load := func(layer string) (*clusters.Cluster, *machineconfig.Rendered) {
		c, err := clusters.Load(fstest.MapFS{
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
	base, baseConfigs := load("{}")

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
		head, headConfigs := load(layer)
		former := &driver.Former{Object: &corev1.Node{}}
		o, err := Assume(base, head, baseConfigs, headConfigs, []*driver.Former{former}, redact.New())
		if err != nil {
			t.Fatal(err)
		}
		p, err := o.Propose(t.Context(),
			driver.View{Offline: true, Nodes: map[string]*corev1.Node{"cp1": former.Object}})
		var steps []string
		for _, task := range p.Tasks {
			step := cmp.Or(task.Move.Component, string(task.Action))
			if task.Reboot {
				step += "+reboot"
			}
			steps = append(steps, step)
		}
		if got := strings.Join(steps, " "); err != nil || got != want || len(p.Blockers) > 0 {
			t.Errorf("%s: got %q, want %q (%v)", layer, got, want, fmt.Sprint(p.Blockers, err))
		}
	}
}
