package addons

import (
	"os"
	"testing"
)

// Inventories hold these digests, keyed, as the first release computed them. If one moved, a hand edit would
// pass for a change in git, and be undone where it should be reported.
func TestStoredManifestDigests(t *testing.T) {
	for _, test := range []struct{ name, fields, want string }{
		{
			"web", "manifests: [{name: web, path: web.yaml}]",
			"e41119ef3d395c1a210f8c91d7719fb3046dd4d023504e4647c523647063f31c",
		},
		{
			"awaiting", "manifests: [{name: web, path: web.yaml, waitFor: [" +
				"{apiVersion: apps/v1, kind: Deployment, namespace: web, name: web}, {kind: Namespace, name: web}]}]",
			"7fa9e6271711a6483efe801b3f2ea584dcab019ac2a1275acae7b7fba528bfd4",
		},
		{
			"spellings", "manifests: [{name: spellings, path: spellings.yaml}]",
			"4e108f0b8c8dd0488c799d8f23b18f5c5744311059d335e2d1353c6aff21d551",
		},
		{
			"kube-vip", "vip: {address: 192.0.2.10, interface: eth0}",
			"abe96cee021545309512c6ea33bc08155aacb4bae6cab33a67916db35631817f",
		},
	} {
		var files []string
		for _, name := range []string{"web.yaml", "spellings.yaml"} {
			content, err := os.ReadFile("testdata/v1/" + name)
			check(t, err)
			files = append(files, name, string(content))
		}
		sources, err := sourcesOf(load(t, test.fields, files...))
		check(t, err)
		check(t, sources[0].parse(sources[0].Content))
		if got := sources[0].digest; got != test.want {
			t.Errorf("%s: got %s", test.name, got)
		}
	}
}

func TestStoredCiliumDigest(t *testing.T) {
	goal, err := goalOf(load(t, "gatewayAPI: {version: v1.3.0}\n"+
		"cilium: {version: 1.18.6, values: {MTU: 1450, bpf: {mapDynamicSizeRatio: 0.0025}, devices: "+
		"[eth0], eni: null}}"))
	check(t, err)
	if got := goal.digest(); got != "75e616dd304674ef48ded33c74d1b7672541661dd5f7c924aaf9ebfed92683d1" {
		t.Errorf("cilium: got %s", got)
	}
}

func TestStoredEntryNames(t *testing.T) {
	got := [...]string{ciliumEntry, restartEntry, begun, handsOff}
	if want := [...]string{"cilium/release", "cilium/restart", "begun", "bootstrap"}; got != want {
		t.Errorf("records hold %q, and not %q", want, got)
	}
}
