package talosdoc

import (
	"slices"
	"strings"
	"sync"
)

// The services of Talos that read a part of the config, beside the Components.
const (
	CRI  = "cri"
	Etcd = "etcd"
	// Controllers make the Components' arguments and files from the config.
	Controllers = "controller-runtime"
)

// readBy says which fields each component is started with. A field that moved in Talos 1.14 is followed by the table
// of moves, so only a kind that has more than its old fields is named.
var readBy = map[string][]Path{
	APIServer: {
		"cluster.apiServer", "cluster.controlPlane", "cluster.network.serviceSubnets", "cluster.ca",
		"cluster.acceptedCAs", "cluster.aggregatorCA", "cluster.serviceAccount", secretboxKey, aescbcKey,
		APIServerKind, AdmissionKind, AuthenticationKind, AuthorizerKind, EncryptionKind, ServiceAccountKind,
	},
	ControllerManager: {
		"cluster.controllerManager", "machine.controlPlane.controllerManager", "cluster.network.podSubnets",
		"cluster.network.serviceSubnets", "cluster.externalCloudProvider.enabled", ControllerManagerKind, NetworkKind,
	},
	Scheduler: {"cluster.scheduler", "machine.controlPlane.scheduler", SchedulerKind},
	Kubelet: {
		"machine.kubelet", "machine.nodeTaints", "machine.features.kubePrism", "cluster.controlPlane.endpoint",
		"cluster.network.dnsDomain", "cluster.externalCloudProvider.enabled", "cluster.ca", "cluster.acceptedCAs",
		"cluster.token", KubeletKind,
	},
	Etcd: {"cluster.etcd"},
	CRI: {
		"machine.registries", "machine.files", "machine.baseRuntimeSpecOverrides", "CRICustomizationConfig",
		"RegistryAuthConfig", "RegistryMirrorConfig", "RegistryTLSConfig",
	},
}

var pathsReadBy = sync.OnceValue(func() map[string][]Path {
	all := map[string][]Path{}
	for name, paths := range readBy {
		all[name] = slices.Clone(paths)
		for _, move := range Moves {
			holds := func(path Path) bool { return strings.HasPrefix(string(move.Old)+".", string(path)+".") }
			if slices.ContainsFunc(paths, holds) {
				all[name] = append(all[name], move.New)
			}
		}
	}
	all[Controllers] = slices.Concat(all[APIServer], all[ControllerManager], all[Scheduler], all[Kubelet])
	return all
})

// Reads reports whether a service or a static pod is known to read a place in a document, or something under it.
// keys are as for [RulesAt], and name is the document's.
func Reads(component, kind, name string, keys ...string) bool {
	switch kind {
	case "ExtensionServiceConfig":
		return component == "ext-"+name
	case staticPodKind:
		return component == name
	}
	return slices.ContainsFunc(pathsReadBy()[component], func(path Path) bool {
		readKind, read := path.Split()
		shared := min(len(read), len(keys))
		return readKind == kind && matches(read[:shared], keys[:shared])
	})
}
