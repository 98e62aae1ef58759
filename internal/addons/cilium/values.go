// Package cilium knows the Cilium chart: its values, the Job that runs its CLI, its Helm
// release and its version rules. It touches no file and no network.
package cilium

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// commonValues are part of the rendered configs, so they must never change.
//
// "cilium install" adds the first three by itself and "cilium upgrade" does not: unless
// they are spelt out, the release differs from the spec. Without the rollOut switches, a
// changed value restarts nothing.
const commonValues = `
operator: {replicas: 1, rollOutPods: true}
routingMode: tunnel
tunnelProtocol: vxlan
rollOutCiliumPods: true
envoy: {rollOutPods: true}
ipam: {mode: kubernetes}
kubeProxyReplacement: true
`

// talosValues use KubePrism and Talos's own cgroup mount, and leave out SYS_MODULE, which Talos forbids.
const talosValues = `
k8sServiceHost: localhost
k8sServicePort: 7445
cgroup: {autoMount: {enabled: false}, hostRoot: /sys/fs/cgroup}
securityContext:
  capabilities:
    ciliumAgent: [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, SYS_RESOURCE,
      DAC_OVERRIDE, FOWNER, SETGID, SETUID]
    cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]
`

// k3sValues use the API balancer that K3s runs on every node.
const k3sValues = `
k8sServiceHost: 127.0.0.1
k8sServicePort: 6444
`

// gatewayValues ask for the GatewayClass outright. The chart's "auto" leaves it out for good
// if the CRDs arrive a moment late, whereas this fails before a release exists, and is retried.
const gatewayValues = `
gatewayAPI: {enabled: true, gatewayClass: {create: "true"}}
`

// Values is a tree of Helm values, in the types that encoding/json decodes to.
type Values map[string]any

// ValuesOf returns the complete values of a cluster that has Cilium: ours, then the spec's.
func ValuesOf(c *clusters.Cluster) (Values, error) {
	own, err := json.Marshal(c.Cilium.Values)
	if err != nil {
		return nil, fmt.Errorf("cilium.values: %w", err)
	}
	layers := []string{commonValues, talosValues}
	if c.K3s != nil {
		layers[1] = k3sValues
	}
	if c.GatewayAPI != nil {
		layers = append(layers, gatewayValues)
	}
	values := Values{}
	for _, text := range layers {
		var layer Values
		if err := yaml.Unmarshal([]byte(text), &layer); err != nil {
			return nil, err
		}
		values = merge(values, layer)
	}
	var layer Values
	if err := json.Unmarshal(own, &layer); err != nil {
		return nil, err
	}
	return merge(values, layer), nil
}

// merge keeps a null, which tells Helm to drop the chart's default.
func merge(base, over map[string]any) map[string]any {
	merged := maps.Clone(base)
	for key, value := range over {
		below, belowIsMap := merged[key].(map[string]any)
		above, aboveIsMap := value.(map[string]any)
		if belowIsMap && aboveIsMap {
			value = merge(below, above)
		}
		merged[key] = value
	}
	return merged
}

// At returns the value at a dotted path, or nil.
func (v Values) At(path string) any {
	var at any = map[string]any(v)
	for key := range strings.SplitSeq(path, ".") {
		parent, _ := at.(map[string]any)
		at = parent[key]
	}
	return at
}

// Text returns the scalar at a dotted path as the chart prints it, or "" if there is none.
func (v Values) Text(path string) string {
	if value := v.At(path); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}
