package talos

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

func mustParse(t *testing.T, text string) *config {
	t.Helper()
	c, err := parseConfig([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestRepliesAreNeverRelayed(t *testing.T) {
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		for _, lead := range []string{
			"", "unknown keys found during decoding:", "can't be applied in immediate mode\ndiff:",
		} {
			if err := failed("call", status.Error(code, lead+" token: hunter2")); strings.Contains(err.Error(),
				"hunter2") || !hasCode(err, code) {
				t.Errorf("%s: %v", code, err)
			}
		}
	}
}

func TestLinksAndAddresses(t *testing.T) {
	c := mustParse(t, `machine:
  network:
    interfaces:
      - {interface: bond0, bond: {interfaces: [eth0, eth1]}, vlans: [{vlanId: 7, addresses: [192.0.2.7/24]}]}
      - {deviceSelector: {physical: true}, routes: [{gateway: 192.0.2.1}]}
---
{apiVersion: v1alpha1, kind: LinkAliasConfig, name: net%d}
---
{apiVersion: v1alpha1, kind: LinkConfig, name: net0, addresses: [{address: "2001:db8::0:1/64"}]}
---
{apiVersion: v1alpha1, kind: Layer2VIPConfig, name: 192.0.2.10, link: eth9}
`)
	if got := c.hardwareLinks(); !slices.Equal(got, []string{"eth0", "eth1", "eth9"}) {
		t.Errorf("links: %v", got)
	}
	for host, want := range map[string]bool{
		"192.0.2.7": true, "2001:db8::1": true, "192.0.2.1": false, "192.0.2.10": false, "cp1.test": false,
	} {
		if c.assigns(host) != want {
			t.Errorf("assigns(%s) is not %t", host, want)
		}
	}
}

// An upgrade must never trade a node's extensions for the stock installer.
func TestInstallerFollowsTheVersion(t *testing.T) {
	id := strings.Repeat("ab", 32)
	factory := "factory.test/metal-installer-secureboot/" + id
	d := &Driver{cluster: &clusters.Cluster{Talos: &clusters.Talos{Version: "v1.12.7"}}}
	booted := release{version: version.MustParse("v1.12.6"), schematic: "booted"}
	for configured, want := range map[string][2]string{
		factory + ":v1.12.7":         {factory + ":v1.12.7", id},
		factory + ":v1.10.0":         {factory + ":v1.12.7", id},
		installer.Stock + ":v1.10.0": {installer.Stock + ":v1.12.7", ""},
		"own.test/talos:v1.12.7":     {"own.test/talos:v1.12.7", "booted"},
	} {
		n := &node{driver: d, rendered: mustParse(t, "machine: {install: {image: '"+configured+"'}}")}
		if got := [2]string{n.installer(), n.wantedRelease(booted).schematic}; got != want {
			t.Errorf("%s: got %v, want %v", configured, got, want)
		}
	}
}

func TestOnlyTalosOwnManifestsAreSynced(t *testing.T) {
	for id, want := range map[string]bool{
		"05-flannel": false, "10-kube-proxy": false, "11-core-dns": false,
		"05-https://cni.test/cilium.yaml": true, "30-https://cloud.test/ccm.yaml": true, "99-cilium-install": true,
	} {
		if fromUser(id) != want {
			t.Errorf("fromUser(%s) is not %t", id, want)
		}
	}
}
