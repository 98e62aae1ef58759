package talosnode

import (
	"fmt"
	"slices"
	"strings"
)

const etcdService = "etcd"

// deniedArguments are those that Talos keeps for itself. It accepts a config that has one, and then builds nothing.
var deniedArguments = map[string]string{
	kubelet: "bootstrap-kubeconfig kubeconfig container-runtime container-runtime-endpoint config cert-dir",
	apiServer: "etcd-servers client-ca-file requestheader-client-ca-file proxy-client-cert-file " +
		"proxy-client-key-file encryption-provider-config etcd-cafile etcd-certfile etcd-keyfile " +
		"kubelet-client-certificate kubelet-client-key service-account-key-file service-account-signing-key-file " +
		"tls-cert-file tls-private-key-file authorization-config",
	controllerManager: "cluster-signing-cert-file cluster-signing-key-file authentication-kubeconfig " +
		"authorization-kubeconfig root-ca-file service-account-private-key-file",
	scheduler: "kubeconfig authentication-kubeconfig authorization-kubeconfig config",
	etcdService: "name auto-tls peer-auto-tls data-dir listen-peer-urls listen-client-urls client-cert-auth " +
		"cert-file key-file trusted-ca-file peer-client-cert-auth peer-cert-file peer-key-file peer-trusted-ca-file " +
		"experimental-initial-corrupt-check experimental-watch-progress-notify-interval " +
		"experimental-compact-hash-check-enabled",
}

var deniedFrom14 = map[string]string{
	apiServer:   "tls-min-version",
	etcdService: "listen-client-http-urls feature-gates watch-progress-notify-interval tls-min-version",
}

// denied returns Talos's complaint about the first argument that it keeps for itself, or "".
func (n *Node) denied(name string) string {
	c := n.boot.active
	args := map[string]func() map[string][]string{
		kubelet: c.Machine().Kubelet().ExtraArgs, etcdService: c.Cluster().Etcd().ExtraArgs,
		apiServer: c.Cluster().APIServer().ExtraArgs, controllerManager: c.Cluster().ControllerManager().ExtraArgs,
		scheduler: c.Cluster().Scheduler().ExtraArgs,
	}[name]()
	denied := deniedArguments[name]
	if n.image.minor >= 14 {
		denied += " " + deniedFrom14[name]
	}
	for argument := range strings.FieldsSeq(denied) {
		if _, given := args[argument]; given {
			return fmt.Sprintf("extra arg %q is not allowed", argument)
		}
	}
	return ""
}

// builds reports whether Talos makes the kubelet's or a static pod's command line from the active config.
// If not, what runs stays as it is, and nothing starts after a boot.
func (n *Node) builds(name string) bool {
	if name == kubelet {
		return n.denied(name) == "" && (n.image.minor < 14 || n.boot.active.describesKubelet())
	}
	// Up to 1.13 one controller builds the pods in turn, and gives up at the first that fails.
	needed := staticPods[:slices.Index(staticPods, name)+1]
	if n.image.minor >= 14 {
		needed = []string{name}
	}
	return !slices.ContainsFunc(needed, func(pod string) bool { return n.denied(pod) != "" })
}

// failingControllers returns the error of each controller that the active config makes fail.
func (n *Node) failingControllers() map[string]string {
	failing := map[string]string{}
	if complaint := n.denied(kubelet); complaint != "" {
		failing["k8s.KubeletSpecController"] = "error merging arguments: " + complaint
	}
	for i, kind := range slices.Backward([]string{"APIServer", "ControllerManager", "Scheduler"}) {
		switch complaint := n.denied(staticPods[i]); {
		case complaint == "" || !n.boot.active.controlPlane():
		case n.image.minor >= 14:
			failing["k8s.ControlPlane"+kind+"FinalController"] = complaint
		default:
			failing["k8s.ControlPlaneStaticPodController"] = fmt.Sprintf("error updating static pod for %q: %s",
				kind+"Configs.kubernetes.talos.dev", complaint)
		}
	}
	return failing
}

// etcdStarts is false while etcd does not run, and its arguments keep it from starting.
func (n *Node) etcdStarts() bool {
	if s := n.boot.services[etcdService]; s != nil && s.running {
		return true
	}
	settings := n.boot.active.Cluster().Etcd()
	for name := range settings.ExtraArgs() {
		// Talos 1.14 asks for TLS 1.3, where etcd takes no ciphers, and brings an etcd without experimental flags.
		unpinned := n.boot.active.RawV1Alpha1().ClusterConfig.EtcdConfig.ContainerImage == ""
		if n.image.minor >= 14 && (name == "cipher-suites" || unpinned && strings.HasPrefix(name, "experimental-")) {
			return false
		}
	}
	return n.denied(etcdService) == ""
}
