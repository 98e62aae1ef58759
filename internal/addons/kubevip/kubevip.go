// Package kubevip builds the objects that announce a K3s cluster's VIP. It touches no file and no network.
package kubevip

import (
	"fmt"
	"net/netip"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
)

// Name names the manifest, and each of its objects.
const Name = "kube-vip"

const image = "ghcr.io/kube-vip/kube-vip:v1.2.3"

// Manifest returns the objects as YAML documents. It returns nothing for a cluster without
// a VIP, and for Talos, which has its own.
func Manifest(c *clusters.Cluster) ([]byte, error) {
	if c.K3s == nil || c.VIP == nil {
		return nil, nil
	}
	address, err := netip.ParseAddr(c.VIP.Address)
	if err != nil {
		return nil, fmt.Errorf("vip.address: %w", err)
	}
	return objects.Encode(append(access(), daemonSet(c, address))...)
}

func access() []runtime.Object {
	const rbac = rbacv1.GroupName + "/v1"
	local := metav1.ObjectMeta{Name: Name, Namespace: metav1.NamespaceSystem}
	global := metav1.ObjectMeta{Name: Name}
	return []runtime.Object{
		&corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: local},
		&rbacv1.ClusterRole{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbac, Kind: "ClusterRole"},
			ObjectMeta: global,
			Rules: []rbacv1.PolicyRule{
				allow("", "nodes", "get", "list", "watch", "update", "patch"),
				allow("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update"),
			},
		},
		&rbacv1.ClusterRoleBinding{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbac, Kind: "ClusterRoleBinding"},
			ObjectMeta: global,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: Name},
			Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: Name, Namespace: metav1.NamespaceSystem}},
		},
	}
}

func allow(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func daemonSet(c *clusters.Cluster, address netip.Addr) *appsv1.DaemonSet {
	labels := map[string]string{"app.kubernetes.io/name": Name}
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: metav1.ObjectMeta{Name: Name, Namespace: metav1.NamespaceSystem, Labels: labels},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					ServiceAccountName: Name,
					PriorityClassName:  "system-node-critical",
					HostNetwork:        true,
					NodeSelector:       map[string]string{"node-role.kubernetes.io/control-plane": "true"},
					Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
					Containers: []corev1.Container{{
						Name:  Name,
						Image: image,
						Args:  []string{"manager"},
						Env:   environment(c, address),
						SecurityContext: &corev1.SecurityContext{
							Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}},
						},
					}},
				},
			},
		},
	}
}

func environment(c *clusters.Cluster, address netip.Addr) []corev1.EnvVar {
	port := k3sconf.APIPort(nil)
	for _, node := range c.Nodes {
		if node.Role == clusters.ControlPlane && node.State != clusters.Absent {
			port = k3sconf.APIPort(node.K3sConfig)
			break
		}
	}
	env := []corev1.EnvVar{
		{Name: "address", Value: address.String()},
		{Name: "port", Value: port},
		{Name: "vip_subnet", Value: strconv.Itoa(address.BitLen())},
		{Name: "vip_arp", Value: "true"},
		{Name: "cp_enable", Value: "true"},
		{Name: "cp_namespace", Value: metav1.NamespaceSystem},
		{Name: "vip_leaderelection", Value: "true"},
		{Name: "vip_nodename", ValueFrom: &corev1.EnvVarSource{
			FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "spec.nodeName"},
		}},
		// The API's service address does not work before the CNI runs, or without kube-proxy.
		{Name: "KUBERNETES_SERVICE_HOST", Value: "127.0.0.1"},
		{Name: "KUBERNETES_SERVICE_PORT", Value: port},
	}
	if c.VIP.Interface != "" {
		env = append(env, corev1.EnvVar{Name: "vip_interface", Value: c.VIP.Interface})
	}
	return env
}
