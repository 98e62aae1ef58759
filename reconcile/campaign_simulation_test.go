package reconcile

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"filippo.io/age"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/lab/fakekube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// simulatedDistribution joins a real driver to the lab's machines, without sockets.
type simulatedDistribution interface {
	name() string
	// base returns the spec's first layer, and its secrets.yaml.
	base() (layer string, secrets []byte)
	changes() []change
	// rotations are what "secrets rotate" takes, and credentials are those of the secrets file as it now is.
	rotations() []string
	credentials(s *simulation) []credential
	// boot starts a machine: on its rendered config, or else blank. It may add to the node's settings.
	boot(s *simulation, node *specNode, config *machineconfig.NodeConfig)
	open(s *simulation, downloads *download.Client, redactor *redact.Redactor, l *link) (driver.Distribution, error)
	// compare says how a machine differs from the spec, or returns "".
	compare(s *simulation, wanted machineconfig.NodeConfig, object *corev1.Node) string
}

var campaignDistributions = []func() simulatedDistribution{
	func() simulatedDistribution { return &simulatedTalos{} },
	func() simulatedDistribution { return &simulatedK3s{} },
}

// drawDistribution gives each distribution every other seed. Half of Talos's go to the eras.
func drawDistribution(seed int, eras ...*talosEra) simulatedDistribution {
	if seed%4 == 2 {
		return eras[seed/4%len(eras)].lab()
	}
	return campaignDistributions[seed%len(campaignDistributions)]()
}

const (
	simulatedReboot = time.Second
	campaignLayer   = `vip: {address: 127.0.0.10, interface: eth0}
rollout: {drainTimeout: 8s, nodeTimeout: 12s, trialTimeout: 12s, settle: 200ms, workerConcurrency: 2}
`
)

// snapshotKey is what all snapshots of this package's tests are encrypted to.
var snapshotKey, _ = age.GenerateX25519Identity()

// The product finds the key where it finds that of the secrets.
func init() { _ = os.Setenv("SOPS_AGE_KEY", snapshotKey.String()) }

func snapshotRecipient() string { return snapshotKey.Recipient().String() }

// simulation is a cluster and its spec.
type simulation struct {
	t            *testing.T
	distribution simulatedDistribution
	dir          string
	api          *fakekube.Server
	data         *sim.FakeData
	events       *sim.Events
	cluster      *sim.Cluster
	closers      []func()
	founding     bool
	// founded is the number of events before the schedule began.
	founded int
	rounds  int

	layers []string
	// secrets, if set, takes the place of the distribution's secrets.yaml.
	secrets []byte
	// files are further files of the cluster's folder.
	files    map[string]string
	nodes    []*specNode
	spec     *clusters.Cluster
	rendered *machineconfig.Rendered
}

// specNode is an entry of the spec, and its machine.
type specNode struct {
	name, address string
	role          clusters.Role
	state         clusters.State
	settings      string
	machine       sim.Node
	// dead is true for a machine that no healing brings back.
	dead bool
}

func newSimulation(t *testing.T, distribution simulatedDistribution, founding bool) *simulation {
	s := &simulation{
		t: t, distribution: distribution, api: fakekube.New(), events: &sim.Events{}, founding: founding,
		dir: t.TempDir(),
	}
	var err error
	s.data, err = sim.NewFakeData(s.api)
	s.must(err)
	s.cluster = sim.NewCluster(sim.Options{
		Name: "lab", Events: s.events, Kube: s.api.Client(nil), Data: s.data, VIP: "127.0.0.10",
		Heartbeat: 5 * time.Second,
	})
	base, _ := distribution.base()
	s.layers = []string{campaignLayer, base}
	names := []string{"cp1", "cp2", "cp3", "worker1", "worker2"}
	k3s, isK3s := distribution.(*simulatedK3s)
	if talos, isTalos := distribution.(*simulatedTalos); isK3s && k3s.sqlite || isTalos && talos.alone {
		names = []string{"cp1", "worker1", "worker2"}
	}
	for _, name := range names {
		s.addNode(name)
	}
	s.deployApplication()
	if founding {
		for _, node := range s.nodes {
			distribution.boot(s, node, nil)
		}
		return s
	}
	s.load()
	for i, node := range s.nodes {
		distribution.boot(s, node, &s.rendered.Nodes[i])
	}
	ready := func() bool {
		return !slices.ContainsFunc(s.nodes, func(n *specNode) bool { return !s.cluster.NodeReady(n.name) })
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	s.must(s.cluster.Await(ctx, ready))
	time.Sleep(2 * simulatedReboot)
	s.founded = len(s.events.All())
	return s
}

func (s *simulation) close() {
	for _, node := range s.nodes {
		node.machine.Close()
	}
	for _, closer := range s.closers {
		closer()
	}
	s.cluster.Close()
	// A bubble must not end before its timers have.
	time.Sleep(time.Hour)
}

func (s *simulation) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v\n%s", err, s.events.All())
	}
}

func (s *simulation) note(event, detail string) {
	s.cluster.Record("", event, detail)
}

func (s *simulation) addNode(name string) *specNode {
	node := &specNode{
		name: name, address: fmt.Sprint("127.0.0.", 11+len(s.nodes)), role: clusters.Worker, state: clusters.Present,
	}
	if strings.HasPrefix(name, "cp") {
		node.role = clusters.ControlPlane
	}
	s.nodes = append(s.nodes, node)
	return node
}

// node finds a node by its name or its address.
func (s *simulation) node(key string) *specNode {
	return s.nodes[slices.IndexFunc(s.nodes, func(n *specNode) bool { return n.name == key || n.address == key })]
}

// nodeChanges grow and shrink a cluster of either distribution.
var nodeChanges = []change{
	{name: "found the cluster", major: true, founds: true},
	{
		name: "add a worker", major: true, nodes: func(s *simulation) {
			s.distribution.boot(s, s.addNode("worker3"), nil)
		},
	},
	{name: "dedicate the workers", layer: dedicatedWorkers},
	{
		name: "add a dedicated worker", major: true, layer: dedicatedWorkers, nodes: func(s *simulation) {
			s.distribution.boot(s, s.addNode("worker3"), nil)
		},
	},
	{name: "remove a worker", major: true, nodes: func(s *simulation) { s.node("worker2").state = clusters.Absent }},
	{name: "replace a control plane", major: true, nodes: replaceCP1},
	{name: "replace a dead control plane", major: true, breaks: true, nodes: func(s *simulation) {
		s.inject("cp2", sim.PowerOff)
		time.Sleep(2 * s.cluster.Heartbeat)
		s.node("cp2").state, s.node("cp2").dead = clusters.Absent, true
		s.distribution.boot(s, s.addNode("cp4"), nil)
	}},
}

func (s *simulation) secretsFile() []byte {
	if s.secrets != nil {
		return s.secrets
	}
	_, secrets := s.distribution.base()
	return secrets
}

// tree is the fleet as it now is.
func (s *simulation) tree() fstest.MapFS {
	tree := fstest.MapFS{"clusters/lab/secrets.yaml": {Data: s.secretsFile()}}
	for name, content := range s.files {
		tree["clusters/lab/"+name] = &fstest.MapFile{Data: []byte(content)}
	}
	text := "apiVersion: gitopsctl/v1\nkind: Cluster\nextends:\n"
	for i, layer := range s.layers {
		tree[fmt.Sprintf("clusters/lab/%d.yaml", i)] = &fstest.MapFile{Data: []byte(layer)}
		text += fmt.Sprintf("  - %d.yaml\n", i)
	}
	text += "nodes:\n"
	for _, n := range s.nodes {
		text += fmt.Sprintf("  - {name: %s, address: %s, role: %s, state: %s, %s}\n",
			n.name, n.address, n.role, n.state, n.settings)
	}
	tree["clusters/lab/cluster.yaml"] = &fstest.MapFile{Data: []byte(text)}
	return tree
}

// load reads and renders the spec.
func (s *simulation) load() {
	var err error
	s.spec, err = clusters.Load(s.tree(), "lab", clusters.Options{})
	s.must(err)
	s.spec.Rollout.Snapshots.Recipients = []string{snapshotRecipient()}
	s.rendered, err = machineconfig.Render(s.spec)
	s.must(err)
}

// deployApplication gives drains something to evict, under a disruption budget.
func (s *simulation) deployApplication() {
	app := metav1.ObjectMeta{Name: "app", Labels: map[string]string{"app": "app"}}
	selector := &metav1.LabelSelector{MatchLabels: app.Labels}
	_, err := s.cluster.Kube.Typed.AppsV1().Deployments("default").Create(s.t.Context(), &appsv1.Deployment{
		ObjectMeta: app,
		Spec: appsv1.DeploymentSpec{Replicas: new(int32(3)), Selector: selector, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: app.Labels},
			Spec:       corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}},
		}},
	}, metav1.CreateOptions{})
	s.must(err)
	_, err = s.cluster.Kube.Typed.PolicyV1().PodDisruptionBudgets("default").Create(s.t.Context(),
		&policyv1.PodDisruptionBudget{
			ObjectMeta: app,
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromInt32(1))},
		}, metav1.CreateOptions{})
	s.must(err)
}

func (s *simulation) cordon(name string) {
	nodes := s.cluster.Kube.Typed.CoreV1().Nodes()
	node, err := nodes.Get(s.t.Context(), name, metav1.GetOptions{})
	s.must(err)
	node.Spec.Unschedulable = true
	_, err = nodes.Update(s.t.Context(), node, metav1.UpdateOptions{})
	s.must(err)
}

func (s *simulation) inject(name string, fault sim.Fault) {
	s.cluster.Record(name, sim.EventFault, string(fault))
	if err := s.node(name).machine.Inject(fault); err != nil {
		s.t.Error(err)
	}
}

// replace swaps a machine for a blank one, and tells the spec what to trust it by. The spec is not loaded again.
func (s *simulation) replace(name string) {
	s.inject(name, sim.Replace)
	if machine, isTalos := s.node(name).machine.(*talosnode.Node); isTalos {
		s.node(name).enroll(machine)
	}
}

// plant writes a ConfigMap and a Secret of that name.
func (s *simulation) plant(name string) {
	api, about := s.cluster.Kube.Typed.CoreV1(), metav1.ObjectMeta{Name: name}
	plain := &corev1.ConfigMap{ObjectMeta: about}
	_, err := api.ConfigMaps("default").Create(s.t.Context(), plain, metav1.CreateOptions{})
	s.must(err)
	secret := &corev1.Secret{ObjectMeta: about, StringData: map[string]string{"password": plantedPassword + name}}
	_, err = api.Secrets("default").Create(s.t.Context(), secret, metav1.CreateOptions{})
	s.must(err)
}

const plantedPassword = "the-password-of-"

// has reports whether the cluster has what plant wrote. Half of it fails the test.
func (s *simulation) has(name string) bool {
	api := s.cluster.Kube.Typed.CoreV1()
	_, missing := api.ConfigMaps("default").Get(s.t.Context(), name, metav1.GetOptions{})
	secret, err := api.Secrets("default").Get(s.t.Context(), name, metav1.GetOptions{})
	if readable := err == nil && string(secret.Data["password"]) == plantedPassword+name; readable != (missing == nil) {
		s.t.Errorf("%s: its Secret is readable: %t, and its ConfigMap gives: %v", name, readable, missing)
	}
	return missing == nil
}

// heal ends the faults, and gives the machines time to boot.
func (s *simulation) heal() {
	s.note("heal", "")
	paused := false
	for _, node := range s.nodes {
		if !node.dead {
			s.must(node.machine.Inject(sim.Heal))
		}
		if node.state == clusters.Paused {
			node.state, paused = clusters.Present, true
		}
	}
	if paused {
		s.load()
	}
	time.Sleep(3 * simulatedReboot)
}
