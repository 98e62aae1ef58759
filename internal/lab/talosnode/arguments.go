package talosnode

import (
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

func (n *Node) denies(name string, args map[string][]string) bool {
	denied := deniedArguments[name]
	if n.image.minor >= 14 {
		denied += " " + deniedFrom14[name]
	}
	return slices.ContainsFunc(strings.Fields(denied), func(argument string) bool {
		_, given := args[argument]
		return given
	})
}

// builds reports whether Talos makes the kubelet's or a static pod's command line from the active config.
// If not, what runs stays as it is, and nothing starts after a boot.
func (n *Node) builds(name string) bool {
	c := n.boot.active
	if name == kubelet {
		return !n.denies(name, c.Machine().Kubelet().ExtraArgs()) && (n.image.minor < 14 || c.describesKubelet())
	}
	args := map[string]map[string][]string{
		apiServer:         c.Cluster().APIServer().ExtraArgs(),
		controllerManager: c.Cluster().ControllerManager().ExtraArgs(),
		scheduler:         c.Cluster().Scheduler().ExtraArgs(),
	}
	// Up to 1.13 one controller builds the pods in turn, and gives up at the first that fails.
	needed := staticPods[:slices.Index(staticPods, name)+1]
	if n.image.minor >= 14 {
		needed = []string{name}
	}
	return !slices.ContainsFunc(needed, func(pod string) bool { return n.denies(pod, args[pod]) })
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
	return !n.denies(etcdService, settings.ExtraArgs())
}
