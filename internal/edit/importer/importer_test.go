package importer

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

func read(t *testing.T, text string) Config {
	t.Helper()
	documents, err := yamlnode.Read([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return documents
}

func wantYAML(t *testing.T, got []*yamlnode.Node, want string) {
	t.Helper()
	if !slices.EqualFunc(got, read(t, want), yamlnode.Equal) {
		text, _ := yamlnode.Write(got...)
		t.Errorf("got\n%swant\n%s", text, want)
	}
}

func TestEditsBecomeTheLeastPatches(t *testing.T) {
	const link = "{apiVersion: v1alpha1, kind: LinkConfig, name: a, "
	const hostname = "{apiVersion: v1alpha1, kind: HostnameConfig, "
	const network = "{apiVersion: v1alpha1, kind: KubeNetworkConfig, podSubnets: "
	for name, c := range map[string]struct{ have, want, clearing, setting string }{
		"alike":          {"m: {a: 1}", "m: {a: '1'}", "", ""},
		"a value":        {"m: {a: 1, b: 2}", "m: {a: 1, b: 3}", "", "m: {b: 3}"},
		"a removal":      {"m: {a: 1, b: 2}", "m: {a: 1}", "", "m: {b: {$patch: delete}}"},
		"a longer list":  {"m: [1]", "m: [1, 2]", "", "m: [2]"},
		"another list":   {"m: [1]", "m: [2]", "m: {$patch: delete}", "m: [2]"},
		"a new document": {"", link + "mtu: 1}", "", link + "mtu: 1}"},
		"a gone one":     {link + "mtu: 1}", "", "", link + "$patch: delete}"},
		"a changed one":  {link + "up: true, mtu: 1}", link + "up: true, mtu: 2}", "", link + "mtu: 2}"},
		"a shorter one":  {link + "up: true, mtu: 1}", link + "mtu: 1}", link + "$patch: delete}", link + "mtu: 1}"},
		"a field of a rendered document": {
			hostname + "auto: 'off', hostname: a}", hostname + "hostname: a}", "", hostname + "auto: {$patch: delete}}",
		},
		"a list that a patch replaces": {
			network + "[10.0.0.0/16], dnsDomain: a}", network + "[10.0.0.0/16, 'fd00::/56'], dnsDomain: a}", "",
			network + "[10.0.0.0/16, 'fd00::/56']}",
		},
		"the last label": {
			"machine: {nodeLabels: {a: b}}", "machine: {}", "", "machine: {nodeLabels: {a: {$patch: delete}}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			clearing, setting := documents(read(t, c.have).edits(read(t, c.want)))
			wantYAML(t, clearing, c.clearing)
			wantYAML(t, setting, c.setting)
		})
	}
}

func TestDifferencesSeeWhatOnlyOrderAndPresenceSay(t *testing.T) {
	const a, b = "--- {kind: KubeAuthorizerConfig, name: a}\n", "--- {kind: KubeAuthorizerConfig, name: b}\n"
	for _, c := range []struct{ ours, theirs, want string }{
		{"m: {a: {}, b: []}", "m: {}", ""},
		{"m: [a, {identity: {}}]", "m: [a]", "m[1].identity"},
		{a + b, b + a, "the order of the KubeAuthorizerConfig documents"},
	} {
		if got := strings.Join(read(t, c.ours).Differences(read(t, c.theirs)), ", "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.ours, got, c.want)
		}
	}
}

func TestHoistTakesOnlyWhatEachNodeHasOrOverrides(t *testing.T) {
	settings := read(t, `{disk: a, labels: {all: x, own: 1}, some: 1, schematic: {owner: o, n: 1}}
--- {disk: a, labels: {all: x, own: 2}, some: 1, schematic: {owner: o, n: 2}}
--- {disk: b, labels: {all: x, own: 3}, schematic: {owner: o, n: 3}}`)
	wantYAML(t, []*yamlnode.Node{hoist(settings, 2)}, "{disk: a, labels: {all: x}}")
	wantYAML(t, settings, `{labels: {own: 1}, some: 1, schematic: {owner: o, n: 1}}
--- {labels: {own: 2}, some: 1, schematic: {owner: o, n: 2}}
--- {disk: b, labels: {own: 3}, schematic: {owner: o, n: 3}}`)
}

func TestSpellPutsVariablesInPlaceOfValues(t *testing.T) {
	d := New("a", "")
	d.Spec = read(t, "talos: {version: v1.12.6}")[0]
	d.Vars.Hide("a token", "token", "long-secret")
	d.Vars.Hide("pin", "pin", "123")
	spelt := d.spell(read(t, `{url: x/long-secret/y, pin: "123", count: 123, text: "${{ mine }}",
  image: r/installer:v1.12.6, pinned: "r/installer:v1.12.6@sha256:1"}`)[0])
	wantYAML(t, []*yamlnode.Node{spelt}, `{url: "x/${{ secrets.a_token }}/y", pin: "${{ secrets.pin }}", count: 123,
  text: "$${{ mine }}", image: "r/installer:${{ talos.version }}", pinned: "r/installer:v1.12.6@sha256:1"}`)
}

func TestNormalKeepsUnknownKindsAndQuotesNoValue(t *testing.T) {
	const future = "{apiVersion: v1alpha1, kind: FutureConfig, timeout: 60s}"
	const watchdog = "--- {apiVersion: v1alpha1, kind: WatchdogTimerConfig, device: d, timeout: "
	normal, err := read(t, future+"\n"+watchdog+"60s}").Normal()
	if err != nil {
		t.Fatal(err)
	}
	wantYAML(t, normal, future+"\n"+watchdog+"1m0s}")
	_, err = read(t, watchdog+"not registered MARKER}").Normal()
	if got := fmt.Sprint(err); !strings.Contains(got, "WatchdogTimerConfig") || strings.Contains(got, "MARKER") {
		t.Errorf("got %v", err)
	}
}

// k3sDraft has one node, whose address is on line 7 of the source.
func k3sDraft(t *testing.T) *Draft {
	t.Helper()
	d := New("a", "source.yaml")
	d.Spec = read(t, "k3s: {version: v1.33.7+k3s1, secrets: token.yaml}")[0]
	d.Files["token.yaml"] = &File{Plain: []byte("token: MARKER-token"), Secret: true}
	node := &Node{Name: yamlnode.String("n"), Role: clusters.ControlPlane, Settings: yamlnode.Map()}
	node.Address = yamlnode.String("host.example.com")
	node.Address.Line = 7
	d.Nodes = append(d.Nodes, node)
	return d
}

func TestAMisplacedSecretIsNamedAtItsSourceLine(t *testing.T) {
	d := k3sDraft(t)
	d.Vars.Hide("HOST", "", "host.example.com")
	d.Vars.RevealHints = map[string]string{"HOST": "reveal it"}
	_, _, err := d.Try()
	problems, _ := errors.AsType[clusters.Problems](err)
	got := problems.Error()
	if len(problems) != 1 || !strings.HasPrefix(got, "source.yaml:7: ") ||
		!strings.HasSuffix(got, "address: secrets.HOST\n  hint: reveal it") {
		t.Errorf("got %v", err)
	}
}

func TestASecretInAPlainFileStopsTheWrite(t *testing.T) {
	d, root := k3sDraft(t), t.TempDir()
	d.Nodes[0].Settings = read(t, "labels: {a: MARKER-token}")[0]
	_, err := d.Write(root)
	got := fmt.Sprint(err)
	if !strings.Contains(got, "would stand unencrypted in cluster.yaml") || strings.Contains(got, "MARKER") {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(root); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
