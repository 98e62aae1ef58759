package addons

import (
	"context"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// mostPods bounds the logs that are fetched for one report.
	mostPods = 3
	logLines = 100
	logBytes = 4 << 20
	// logTimeout is short, since a broken CNI may keep the API server from the kubelet.
	logTimeout = 5 * time.Second
	// messageBytes is how much of a log's end a kubelet copies to a pod's status.
	messageBytes = 2048
)

var workloadKinds = []kube.Object{
	{Group: "apps", Kind: "DaemonSet"}, {Group: "apps", Kind: "Deployment"}, {Group: "apps", Kind: "StatefulSet"},
	{Group: "batch", Kind: "Job"},
}

func ciliumWorkload(kind, name string) *unstructured.Unstructured {
	return named(kube.Object{Group: "apps", Kind: kind, Namespace: cilium.Namespace, Name: name}, "v1")
}

// diagnosing has a task that fails name one unwell pod of each workload among the objects. It wraps the task's Run.
func diagnosing(task *driver.Task, among ...*unstructured.Unstructured) {
	// A new cluster has a client only once the run has made it.
	var running driver.Run
	do := task.Run
	task.Run = func(ctx context.Context, run driver.Run) error {
		running = run
		return do(ctx, run)
	}
	task.Diagnose = func(ctx context.Context) (unwell []plan.Component) {
		if running == nil {
			return nil
		}
		k, err := running.Kube(ctx)
		for _, object := range among {
			if err != nil || len(unwell) == mostPods {
				break
			}
			if pods := slices.DeleteFunc(podsOf(ctx, k, object), isWell); len(pods) > 0 {
				unwell = append(unwell, describePod(ctx, k, newest(pods)))
			}
		}
		return unwell
	}
}

// podsOf returns none for an object that is no workload, or that cannot be read.
func podsOf(ctx context.Context, k *kube.Client, object *unstructured.Unstructured) []corev1.Pod {
	ref := objects.Ref(object)
	if !slices.Contains(workloadKinds, kube.Object{Group: ref.Group, Kind: ref.Kind}) {
		return nil
	}
	target, err := locate(k, object, nil)
	if err != nil {
		return nil
	}
	live, err := target.get(ctx)
	if err != nil || live == nil {
		return nil
	}
	fields, found, _ := unstructured.NestedMap(live.Object, "spec", "selector")
	var labels metav1.LabelSelector
	if !found || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &labels) != nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(&labels)
	if err != nil {
		return nil
	}
	options := metav1.ListOptions{LabelSelector: selector.String()}
	list, err := k.Typed.CoreV1().Pods(live.GetNamespace()).List(ctx, options)
	if err != nil {
		return nil
	}
	return list.Items
}

// isWell is also true of a pod that is on its way out, since nothing waits for that one to run.
func isWell(pod corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || driver.ViewOf(pod.Status).Healthy
}

func newest(pods []corev1.Pod) corev1.Pod {
	return slices.MaxFunc(pods, func(a, b corev1.Pod) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
}

// describePod names the pod's node in its state only, since it is not the node that is unwell.
func describePod(ctx context.Context, k *kube.Client, pod corev1.Pod) plan.Component {
	view := driver.ViewOf(pod.Status)
	c := plan.Component{Name: "Pod " + pod.Namespace + "/" + pod.Name, State: view.State}
	if pod.Spec.NodeName != "" {
		c.State += ", on " + pod.Spec.NodeName
	}
	ended := view.Container.State.Terminated
	if view.Earlier {
		ended = view.Container.LastTerminationState.Terminated
	}
	var err error
	if ended != nil || view.Message == "" && view.Container.Name != "" {
		c.Log, err = podLog(ctx, k, pod, view)
	}
	// With the network broken the kubelet may be out of reach, but it may have copied the log's end to the pod.
	if len(c.Log) == 0 && ended != nil {
		c.Log = driver.LinesOf(ended.Message, len(ended.Message) >= messageBytes)
	}
	if len(c.Log) == 0 {
		c.Log = driver.LinesOf(view.Message, false)
	}
	if len(c.Log) == 0 && err != nil {
		c.LogError = err.Error()
	}
	return c
}

func podLog(ctx context.Context, k *kube.Client, pod corev1.Pod, view driver.PodView) (lines []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	stream, err := k.Typed.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{
		Container: view.Container.Name, Previous: view.Earlier, TailLines: new(int64(logLines)),
	}).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	keep := &driver.LineWriter{Line: func(line string) { lines = append(lines, line) }}
	size, err := io.Copy(keep, io.LimitReader(stream, logBytes))
	if err == nil && size < logBytes {
		keep.Flush()
	}
	return lines, err
}
