package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const readTimeout = 20 * time.Second

// survey is a cluster at one moment.
type survey struct {
	// distribution is nil offline, where no task is run.
	distribution driver.Distribution
	observation  driver.Observation
	view         driver.View
	nodes        []*node
	byName       map[string]*node
	// kubeErr says why view.Kube is nil.
	kubeErr error
	masks   kube.Masks
	// clusterUID is known only to those who can read the cluster. It salts the plan ID.
	clusterUID string
	// restoring is nil unless a restore is under way, and restoreErr says why that is not known.
	restoring  *restoreMark
	restoreErr error
}

// node is one node of the spec, with all that was seen of it.
type node struct {
	clusters.Node
	live   driver.NodeState
	mark   kube.Mark
	marked bool
	// problem is the node's own, or else its Node object's.
	problem string
	drifted bool
	// unaccounted is true when the node differs from the spec, and no baseline tells whether git or a person did that.
	unaccounted bool
	// member is true when etcd lists the node.
	member bool
	// barePods are those that the plan names as lost.
	barePods []string
}

func (n *node) kubeName() string {
	if n.live.KubeName != "" {
		return n.live.KubeName
	}
	return n.Name
}

// controlPlane is true if the spec, the machine or etcd says so.
func (n *node) controlPlane() bool {
	return n.Role == clusters.ControlPlane || n.live.ControlPlane || n.member
}

// roleIn is what the node is during a task. Only a node that joins is what the spec calls it.
func (n *node) roleIn(task driver.Task) clusters.Role {
	if n.controlPlane() && !task.Traits().Joins {
		return clusters.ControlPlane
	}
	return n.Role
}

// broken reports whether the node is ours, answers and is not healthy.
func (n *node) broken() bool {
	return n.live.Presence == driver.Configured && n.problem != ""
}

// running reports whether the node is to be in the cluster, and is.
func (n *node) running() bool {
	return n.State == clusters.Present && n.live.Presence == driver.Configured
}

// leftSoByUs reports whether an unfinished step explains the node's condition. One that changes
// no config, such as a reboot, explains no hand edit.
func (n *node) leftSoByUs(keyed func(string) string) bool {
	live, config, mark := keyed(n.live.Live), keyed(n.live.Config), n.mark
	changesConfig := driver.TraitsOf(plan.Action(mark.Action)).Baseline != driver.KeepBaseline
	onItsWay := n.live.Piecemeal || live == mark.Before || live == mark.After
	onTrialOrStaged := config == mark.Trial || slices.Contains(mark.Staged, config)
	return n.marked && (changesConfig && onItsWay || onTrialOrStaged)
}

func (r *Reconciler) survey(ctx context.Context, request Request) (*survey, error) {
	s := &survey{
		view:         driver.View{Bootstrap: request.Bootstrap, Reboot: request.Reboot},
		distribution: r.distribution,
	}
	var observeErr error
	var reads parallel.Group
	reads.Go(func() { s.observation, observeErr = r.distribution.Observe(ctx) })
	reads.Go(func() { s.kubeErr = r.readKubernetes(ctx, s) })
	if slices.ContainsFunc(r.cluster.Nodes, func(n clusters.Node) bool { return n.PreviousAddress != "" }) {
		// Only observing tells at which of its addresses a member can be asked.
		reads.Wait()
	}
	reads.Go(func() { s.view.Members, _ = r.distribution.Members(ctx) })
	var marks []markReading
	reads.Go(func() { marks = readRestoreMarks(ctx, r.distribution, r.cluster.Nodes) })
	reads.Wait()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case observeErr != nil:
		return nil, observeErr
	case errors.Is(s.kubeErr, kube.ErrFormat):
		return nil, s.kubeErr
	}

	r.recallSecrets(s, request.History)
	s.view.Key = func(digest string) string { return keyed(s.masks.Key, digest) }
	s.matchNodes(r.cluster)
	return s, s.findRestore(ctx, marks)
}

// matchNodes puts together what the distribution and Kubernetes say of each node.
func (s *survey) matchNodes(cluster *clusters.Cluster) {
	s.byName = map[string]*node{}
	members, baselines := map[string]bool{}, map[string]bool{}
	for _, baseline := range s.view.Record.Nodes {
		baselines[baseline] = true
	}
	for _, member := range s.view.Members {
		members[member.Node] = true
	}
	for i, live := range s.observation.Nodes() {
		n := &node{Node: cluster.Nodes[i], live: live}
		n.mark, n.marked = s.view.Marks[n.kubeName()]
		n.problem = problemOf(live.Health, s.view.Nodes[n.kubeName()])
		n.member = members[n.Name]
		if s.view.Kube != nil && n.running() && live.Live != live.Wanted && !n.leftSoByUs(s.view.Key) {
			baseline, known := s.view.Record.Nodes[n.Name]
			now := s.view.Key(live.Live)
			if live.FormerLive != nil && now != baseline {
				if former := s.view.Key(live.FormerLive()); baselines[former] {
					now = former
				}
			}
			// A node that the spec has renamed still has its baseline, under its former name.
			n.drifted, n.unaccounted = known && now != baseline, !known && !baselines[now]
		}
		s.nodes = append(s.nodes, n)
		s.byName[n.Name] = n
	}
}

func (r *Reconciler) readKubernetes(ctx context.Context, s *survey) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := r.distribution.Kubernetes(ctx)
	if err != nil {
		return err
	}
	record, err := client.Record(ctx)
	if err != nil {
		return err
	}
	masks, err := client.Masks(ctx)
	if err != nil {
		return err
	}
	nodes, err := client.Nodes(ctx)
	if err != nil {
		return err
	}
	marks := map[string]kube.Mark{}
	for name, object := range nodes {
		mark, found, err := kube.MarkOf(object)
		if err != nil {
			return err
		}
		if found {
			marks[name] = mark
		}
	}
	switch namespace, err := client.Typed.CoreV1().Namespaces().Get(ctx, kube.Namespace, metav1.GetOptions{}); {
	case err == nil:
		s.clusterUID = string(namespace.UID)
	case !apierrors.IsNotFound(err):
		return fmt.Errorf("read namespace %s: %w", kube.Namespace, err)
	}
	s.view.Kube, s.view.Record, s.view.Nodes, s.view.Marks = client, record, nodes, marks
	s.masks = masks
	return nil
}

// problemOf adds Kubernetes's view of a node to its own. object may be nil.
func problemOf(health driver.Health, object *corev1.Node) string {
	if health.Problem == "" && object != nil && !kube.NodeReady(object) {
		return "its Node is not Ready"
	}
	return health.Problem
}
