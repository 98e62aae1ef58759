package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

const revisionAnnotation = "lab.gitopsctl/revision"

// workload is a DaemonSet, Deployment or StatefulSet. It owns its pods directly, and a new
// template replaces them all at once.
type workload struct {
	metav1.Object
	kind     string
	template corev1.PodTemplateSpec
	revision string
	pods     []*corev1.Pod
}

// owner identifies a workload.
type owner struct{ kind, namespace, name string }

func (c *controllers) syncWorkloads(ctx context.Context) {
	orphans := map[owner][]*corev1.Pod{}
	for _, pod := range c.pods() {
		ref, madeHere := metav1.GetControllerOf(pod), pod.Annotations[revisionAnnotation] != ""
		if ref != nil && madeHere && pod.DeletionTimestamp == nil {
			key := owner{ref.Kind, pod.Namespace, ref.Name}
			orphans[key] = append(orphans[key], pod)
		}
	}
	// adopt takes a workload's current pods out of orphans.
	adopt := func(kind string, object metav1.Object, template corev1.PodTemplateSpec) *workload {
		encoded, _ := json.Marshal(template)
		w := &workload{
			Object: object, kind: kind, template: template, revision: fmt.Sprintf("%08x", crc32.ChecksumIEEE(encoded)),
		}
		key := owner{kind, object.GetNamespace(), object.GetName()}
		outdated := func(pod *corev1.Pod) bool { return pod.Annotations[revisionAnnotation] != w.revision }
		w.pods = slices.DeleteFunc(slices.Clone(orphans[key]), outdated)
		orphans[key] = slices.DeleteFunc(orphans[key], func(pod *corev1.Pod) bool { return !outdated(pod) })
		return w
	}
	for _, set := range c.daemonSets() {
		c.syncDaemonSet(ctx, set, adopt("DaemonSet", set, set.Spec.Template))
	}
	for _, deployment := range c.deployments() {
		c.syncDeployment(ctx, deployment, adopt("Deployment", deployment, deployment.Spec.Template))
	}
	for _, set := range c.statefulSets() {
		c.syncStatefulSet(ctx, set, adopt("StatefulSet", set, set.Spec.Template))
	}
	for _, pods := range orphans {
		for _, pod := range pods {
			c.removePod(ctx, pod)
		}
	}
}

func (w *workload) podsOn(node string) int {
	count := 0
	for _, pod := range w.pods {
		if pod.Spec.NodeName == node {
			count++
		}
	}
	return count
}

// addPod names a pod by its place, so that a pass on a stale cache does not add a second one.
func (c *controllers) addPod(ctx context.Context, w *workload, node string) {
	pod := &corev1.Pod{ObjectMeta: *w.template.ObjectMeta.DeepCopy(), Spec: *w.template.Spec.DeepCopy()}
	sameName := func(other *corev1.Pod) bool { return other.Name == pod.Name }
	for i := 0; pod.Name == "" || slices.ContainsFunc(w.pods, sameName); i++ {
		pod.Name = fmt.Sprintf("%s-%s-%s-%d", w.GetName(), w.revision, node, i)
	}
	pod.Namespace, pod.Spec.NodeName = w.GetNamespace(), node
	pod.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(w, appsv1.SchemeGroupVersion.WithKind(w.kind)),
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, revisionAnnotation, w.revision)
	c.ok(c.client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{}))
	w.pods = append(w.pods, pod)
}

// scale spreads the replicas over the nodes. One that fits nowhere is not created.
func (c *controllers) scale(ctx context.Context, w *workload, replicas *int32) {
	wanted := int(ptr.Deref(replicas, 1))
	for ; len(w.pods) > wanted; w.pods = w.pods[1:] {
		c.removePod(ctx, w.pods[0])
	}
	for nodes := c.candidates(w.template.Spec); len(w.pods) < wanted && len(nodes) > 0; {
		c.addPod(ctx, w, slices.MinFunc(nodes, func(a, b string) int { return w.podsOn(a) - w.podsOn(b) }))
	}
}

func countPods(pods []*corev1.Pod) (total, ready int32) {
	for _, pod := range pods {
		if total++; podReady(pod) {
			ready++
		}
	}
	return total, ready
}

func (c *controllers) syncDaemonSet(ctx context.Context, set *appsv1.DaemonSet, w *workload) {
	for _, node := range c.nodes() {
		if fits(w.template.Spec, node) && w.podsOn(node.Name) == 0 {
			c.addPod(ctx, w, node.Name)
		}
	}
	total, ready := countPods(w.pods)
	status := appsv1.DaemonSetStatus{
		ObservedGeneration: set.Generation, DesiredNumberScheduled: total, CurrentNumberScheduled: total,
		UpdatedNumberScheduled: total, NumberReady: ready, NumberAvailable: ready, NumberUnavailable: total - ready,
	}
	if !equality.Semantic.DeepEqual(set.Status, status) {
		set = set.DeepCopy()
		set.Status = status
		c.ok(c.client.AppsV1().DaemonSets(set.Namespace).UpdateStatus(ctx, set, metav1.UpdateOptions{}))
	}
}

func (c *controllers) syncDeployment(ctx context.Context, deployment *appsv1.Deployment, w *workload) {
	c.scale(ctx, w, deployment.Spec.Replicas)
	total, ready := countPods(w.pods)
	status := appsv1.DeploymentStatus{
		ObservedGeneration: deployment.Generation, Replicas: total, UpdatedReplicas: total,
		ReadyReplicas: ready, AvailableReplicas: ready, UnavailableReplicas: total - ready,
		Conditions: []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionFalse, Reason: "MinimumReplicasUnavailable"},
			{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "ReplicaSetUpdated"},
		},
	}
	if ready == ptr.Deref(deployment.Spec.Replicas, 1) {
		status.Conditions[0].Status, status.Conditions[0].Reason = corev1.ConditionTrue, "MinimumReplicasAvailable"
		status.Conditions[1].Reason = "NewReplicaSetAvailable"
	}
	if !equality.Semantic.DeepEqual(deployment.Status, status) {
		deployment = deployment.DeepCopy()
		deployment.Status = status
		c.ok(c.client.AppsV1().Deployments(deployment.Namespace).UpdateStatus(ctx, deployment, metav1.UpdateOptions{}))
	}
}

func (c *controllers) syncStatefulSet(ctx context.Context, set *appsv1.StatefulSet, w *workload) {
	c.scale(ctx, w, set.Spec.Replicas)
	total, ready := countPods(w.pods)
	status := appsv1.StatefulSetStatus{
		ObservedGeneration: set.Generation, Replicas: total, CurrentReplicas: total, UpdatedReplicas: total,
		ReadyReplicas: ready, AvailableReplicas: ready, CurrentRevision: w.revision, UpdateRevision: w.revision,
	}
	if !equality.Semantic.DeepEqual(set.Status, status) {
		set = set.DeepCopy()
		set.Status = status
		c.ok(c.client.AppsV1().StatefulSets(set.Namespace).UpdateStatus(ctx, set, metav1.UpdateOptions{}))
	}
}

// syncBudgets posts the status by which the real API server grants or refuses an eviction.
func (c *controllers) syncBudgets(ctx context.Context) {
	for _, budget := range c.budgets() {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			continue
		}
		pods := slices.DeleteFunc(c.pods(), func(pod *corev1.Pod) bool {
			return pod.Namespace != budget.Namespace || !selector.Matches(labels.Set(pod.Labels))
		})
		status := budgetStatus(budget, pods)
		if !equality.Semantic.DeepEqual(budget.Status, status) {
			budget = budget.DeepCopy()
			budget.Status = status
			c.ok(c.client.PolicyV1().PodDisruptionBudgets(budget.Namespace).UpdateStatus(ctx, budget,
				metav1.UpdateOptions{}))
		}
	}
}

func budgetStatus(budget *policyv1.PodDisruptionBudget, pods []*corev1.Pod) policyv1.PodDisruptionBudgetStatus {
	total, healthy := countPods(pods)
	status := policyv1.PodDisruptionBudgetStatus{
		ObservedGeneration: budget.Generation, ExpectedPods: total, DisruptedPods: map[string]metav1.Time{},
	}
	for _, pod := range pods {
		// The API server lists a pod here just before it deletes it.
		granted, listed := budget.Status.DisruptedPods[pod.Name]
		if isThisPod := listed && !granted.Before(&pod.CreationTimestamp); isThisPod && podReady(pod) {
			status.DisruptedPods[pod.Name] = granted
			healthy--
		}
	}
	desired, _ := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MinAvailable, int(total), true)
	unavailable, err := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MaxUnavailable, int(total), true)
	if err == nil {
		desired = max(0, int(total)-unavailable)
	}
	status.CurrentHealthy, status.DesiredHealthy = healthy, int32(desired)
	status.DisruptionsAllowed = max(0, healthy-status.DesiredHealthy)
	return status
}
