package talosdoc

import (
	"reflect"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/cri"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
)

// PodSecurity is the admission plugin that Talos configures in every cluster.
const PodSecurity = "PodSecurity"

// DropRepeats keeps the first of equal items, and reports whether that changed the document. Patches append, so
// they repeat what is there. It looks only at the lists whose reader fails on a repeat: a change to any other
// would touch nodes that work.
func DropRepeats(document config.Document) bool {
	var s sets
	switch d := document.(type) {
	case *v1alpha1.Config:
		s.inMachine(d.MachineConfig)
		s.inCluster(d.ClusterConfig)
	case *Open:
		s.inNewKind(d)
	case *cri.RegistryMirrorConfigV1Alpha1:
		s.inMirror(d)
	}
	return s.changed
}

type sets struct{ changed bool }

// maxSet bounds the work of comparing each item with each. No real list comes near it.
const maxSet = 1000

func distinct[List ~[]Item, Item any](s *sets, list List) List {
	if len(list) > maxSet {
		return list
	}
	var kept List
	for _, item := range list {
		if !slices.ContainsFunc(kept, func(earlier Item) bool { return reflect.DeepEqual(earlier, item) }) {
			kept = append(kept, item)
		}
	}
	if len(kept) == len(list) {
		return list
	}
	s.changed = true
	return kept
}

func (s *sets) inObject(object map[string]any, keys ...string) {
	for _, key := range keys {
		if list, isList := object[key].([]any); isList {
			object[key] = distinct(s, list)
		}
	}
}

func (s *sets) inMachine(machine *v1alpha1.MachineConfig) {
	if machine == nil {
		return
	}
	for _, mirror := range machine.MachineRegistries.RegistryMirrors { //nolint:staticcheck // Old contracts use it.
		if mirror != nil {
			mirror.MirrorEndpoints = distinct(s, mirror.MirrorEndpoints)
		}
	}
	if machine.MachineKubelet != nil {
		s.inKubelet(machine.MachineKubelet.KubeletExtraConfig.Object)
	}
}

func (s *sets) inKubelet(settings map[string]any) {
	s.inObject(settings, "enforceNodeAllocatable", "registerWithTaints", "reservedMemory")
}

func (s *sets) inAdmission(plugin string, settings map[string]any) {
	if plugin == PodSecurity {
		exemptions, _ := settings["exemptions"].(map[string]any)
		s.inObject(exemptions, "namespaces", "usernames", "runtimeClasses")
	}
}

func (s *sets) inScheduler(settings map[string]any) { s.inObject(settings, "profiles") }

func (s *sets) inNewKind(d *Open) {
	object := func(key string) map[string]any {
		field, _ := Field(d, key).(v1alpha1.Unstructured)
		return field.Object
	}
	switch d.Kind() {
	case KubeletKind:
		s.inKubelet(object("config"))
	case AdmissionKind:
		s.inAdmission(d.Name(), object("configuration"))
	case SchedulerKind:
		s.inScheduler(object("config"))
	}
}

// inMirror goes by URL, which containerd takes as a key. The last word on overridePath holds.
func (s *sets) inMirror(mirror *cri.RegistryMirrorConfigV1Alpha1) {
	var kept []cri.RegistryEndpoint
	places := map[string]int{}
	for _, endpoint := range mirror.RegistryEndpoints {
		if endpoint.EndpointURL.URL == nil {
			return
		}
		url := endpoint.EndpointURL.String()
		if i, repeated := places[url]; !repeated {
			places[url], kept = len(kept), append(kept, endpoint)
		} else if endpoint.EndpointOverridePath != nil {
			kept[i] = endpoint
		}
	}
	if len(kept) < len(mirror.RegistryEndpoints) {
		mirror.RegistryEndpoints, s.changed = kept, true
	}
}

func (s *sets) inCluster(cluster *v1alpha1.ClusterConfig) {
	if cluster == nil {
		return
	}
	if server := cluster.APIServerConfig; server != nil {
		server.ExtraVolumesConfig = distinct(s, server.ExtraVolumesConfig)
		server.AuthorizationConfigConfig = distinct(s, server.AuthorizationConfigConfig)
		for _, plugin := range server.AdmissionControlConfig {
			if plugin != nil {
				s.inAdmission(plugin.PluginName, plugin.PluginConfiguration.Object)
			}
		}
	}
	if manager := cluster.ControllerManagerConfig; manager != nil {
		manager.ExtraVolumesConfig = distinct(s, manager.ExtraVolumesConfig)
	}
	if scheduler := cluster.SchedulerConfig; scheduler != nil {
		scheduler.ExtraVolumesConfig = distinct(s, scheduler.ExtraVolumesConfig)
		s.inScheduler(scheduler.SchedulerConfig.Object)
	}
}
