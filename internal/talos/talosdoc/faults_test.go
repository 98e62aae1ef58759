package talosdoc

import (
	"fmt"
	"strings"
	"testing"
)

func TestFaultsOfNewKinds(t *testing.T) {
	const (
		group     = "LVMVolumeGroupConfig, name: a, provisioning: {volumeSelector: {match: "
		volume    = "LVMLogicalVolumeConfig, name: a, "
		size      = ", provisioning: {volumeGroup: a, maxSize: 50%}"
		bgp       = "BGPInstanceConfig, name: a, localASN: 1, "
		container = "ContainerConfig, name: a, image: a, "
	)
	for text, want := range map[string]string{
		group + `'volume.partition_label == "a" && disk.firmware_version == "b"'}}`: "",
		group + "disk.none}}": "provisioning.volumeSelector.match",
		"RAIDArrayConfig, name: a.b, provisioning: {volumeSelector: {match: disk.size}}": "name " +
			"provisioning.volumeSelector.match",
		volume + "type: raid10, mirrors: 1, stripes: 2" + size:                "",
		volume + "mirrors: 1, stripes: 2" + size:                              "mirrors stripes",
		volume + "type: raid10, mirrors: 0, stripes: 1" + size:                "mirrors stripes",
		volume + "provisioning: {volumeGroup: a, minSize: 2GB, maxSize: 1GB}": "provisioning.minSize",
		volume + "provisioning: {volumeGroup: a, minSize: 2GB, maxSize: 10%}": "",
		volume + "provisioning: {volumeGroup: a, maxSize: -1GB}":              "provisioning.maxSize",

		bgp + "routerID: 192.0.2.1, neighbors: [{link: a, bfd: {}}, {address: '2001:db8::1'}]": "",
		bgp + "routerID: '2001:db8::1'":                                    "routerID",
		bgp + "neighbors: [{link: a}, {link: a, holdTime: -1s}]":           "neighbors.1 neighbors.1.holdTime",
		bgp + "vrf: a, neighbors: [{link: a, bfd: {}}]":                    "neighbors.0.bfd",
		bgp + "importRoutes: [{bgpInstance: a, prefixes: [192.0.2.1/24]}]": "importRoutes.0.bgpInstance importRoutes",
		bgp + "importRoutes: [{bgpInstance: b, prefixes: [10.0.0.0/8, '::/0']}, " +
			"{bgpInstance: c, prefixes: [192.0.2.0/24]}]": "",
		bgp + "importRoutes: [{bgpInstance: b, prefixes: [10.1.0.0/16, '::/0']}, " +
			"{bgpInstance: b, prefixes: [10.0.0.0/8]}]": "importRoutes.1.bgpInstance importRoutes",

		"VethConfig, name: a, peer: {name: b-0.1}":                         "",
		"VethConfig, name: sixteen-letters-, peer: {name: 'a:b'}":          "name peer.name",
		"HTTPProbeConfig, name: a, url: 'https://a', failureThreshold: -1": "failureThreshold",
		"SysctlConfig, params: {'': a}":                                    "params",
		"ContainerConfig, name: A, image: a, environment: [A]":             "name environment.0",
		container + "runAs: {uid: -1}":                                     "runAs",
		container + "resources: {limits: {cpu: 1, memory: a}}": "resources.limits.cpu " +
			"resources.limits.memory",
		container + "security: {capabilities: {add: [ALL], drop: [CAP_BPF]}}": "security.capabilities.add " +
			"security.capabilities.drop",
		container + "dependsOn: {paths: [a], networks: [a], containers: [a]}": "dependsOn.paths dependsOn.networks " +
			"dependsOn.containers",
		container + "mounts: [{tmpfs: {destination: /a, options: [ro, rw]}}, " +
			"{hostPath: {source: a, destination: /a}}]": "mounts.0 mounts.1 mounts.1",
		container + "mounts: [{userVolume: {name: a, destination: /a, options: [ro]}}], environment: [A=], " +
			"security: {capabilities: {add: [BPF], drop: [ALL]}}, resources: {limits: {cpu: 5m, memory: 1GiB}}, " +
			"dependsOn: {paths: [/a], networks: [addresses], containers: [b]}": "",
	} {
		documents, err := Parse(fmt.Appendf(nil, "{apiVersion: v1alpha1, kind: %s}", text))
		if err != nil {
			t.Fatal(err)
		}
		decoded, mistakes := documents[0].Decode()
		if mistakes != nil {
			t.Fatalf("%s: %v", text, mistakes)
		}
		var fields []string
		for _, fault := range decoded.(*Open).Faults() {
			fields = append(fields, fault.Field)
		}
		if got := strings.Join(fields, " "); got != want {
			t.Errorf("%s has faults at %q, want %q", text, got, want)
		}
	}
}
