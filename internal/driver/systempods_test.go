package driver

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

func TestSystemPodsWaitForTheCAAndIncludeACNIElsewhere(t *testing.T) {
	set := func(namespace, name string, onHost bool) *appsv1.DaemonSet {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		set.Spec.Template.Spec.HostNetwork = onHost
		return set
	}
	c := &kube.Client{Typed: fake.NewClientset(
		set(kube.Namespace, "csi", false), set("calico-system", "cni", true), set("shop", "logs", false),
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: kube.Namespace, Name: publishedCA},
			Data:       map[string]string{"ca.crt": "old\n"},
		},
	)}
	for ca, waits := range map[string]bool{"old": false, "new": true} {
		if awaiting, err := awaitedCA(t.Context(), c, ca); err != nil || (awaiting != "") != waits {
			t.Errorf("the %s CA awaits %q, %v", ca, awaiting, err)
		}
	}
	if err := restartSystemPods(t.Context(), c, "digest"); err != nil {
		t.Fatal(err)
	}
	sets, _ := c.Typed.AppsV1().DaemonSets(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{})
	var restarted []string
	for _, set := range sets.Items {
		if set.Spec.Template.Annotations[caAnnotation] == "digest" {
			restarted = append(restarted, set.Name)
		}
	}
	if slices.Sort(restarted); !slices.Equal(restarted, []string{"cni", "csi"}) {
		t.Errorf("restarted %v", restarted)
	}
}
