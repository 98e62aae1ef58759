package confdiff

import (
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Clusters' records hold digests. These are the first release's, cut short.
var pinnedDigests = []struct {
	config []byte
	want   string
}{
	{sample(), "a7e22ada59"},
	{sample("machine: {env: {}, files: [], udev: {rules: []}, features: {}, network: {}, certSANs: []}"), "52ba23c527"},
	{sample("machine: {type: worker, sysctls: {a: 1}, time: {bootTimeout: 5m}}", "cluster: {id: a}"), "9def88c353"},
	{sample("machine: {type: worker, kubelet: {extraConfig: {a: 1.50, b: 2020-01-02, c: null}}}"), "86c0e3ca00"},
	{sample("machine: {type: worker, fieldOfTheFuture: [1], features: {kubePrism: {port: x}}}"), "8255b145bd"},
	{sample("machine: {type: worker, type: controlplane}"), "0fed44a189"},
	{sample("machine: {nodeLabels: &a {a: b}, nodeAnnotations: {<<: *a, c: d}}"), "459276c440"},
	{sample("LinkConfig/eth0 {mtu: 0x10}", "DHCPv4Config/eth0 {}", "FutureConfig/x {a: [1, '1', TRUE]}"), "daed88861a"},
	{sample(inlineManifest("kind: Namespace\nmetadata: {name: n}")), "8fb9b3ddf6"},
	{[]byte("machine: null\ncluster: [a]\n"), "c89d7a0a82"},
}

func TestDigestsArePinned(t *testing.T) {
	// The second time, each part is one that another config holds.
	var held []*Config
	for range 2 {
		for _, pinned := range pinnedDigests {
			c := mustParse(t, pinned.config)
			if held = append(held, c); !strings.HasPrefix(c.Digest(), pinned.want) {
				t.Errorf("got %s for\n%s", c.Digest(), pinned.config)
			}
		}
	}
	runtime.KeepAlive(held)
}

func TestSharingChangesNoConfig(t *testing.T) {
	settings := []string{
		"type: worker", "token: a", "token: ''", "env: {}", "env: {A: b}", "certSANs: []", "features: {}", "typo: 1",
		"install: {wipe: yes}", "install: {wipe: 'yes'}", "sysctls: {a: 1}", "sysctls: {a: 1, a: 2}", "time: null",
	}
	random := rand.New(rand.NewPCG(1, 1))
	var held []*Config
	for range 300 {
		drawn := make([]string, random.IntN(5))
		for i := range drawn {
			drawn[i] = settings[random.IntN(len(settings))]
		}
		c := mustParse(t, sample("machine: {"+strings.Join(drawn, ", ")+"}"))
		if held = append(held, c); len(held) > 1 {
			c.Diff(held[len(held)-2], nil)
		}
		if alone, _ := normalise(c.documents[0]); !alone.equal(c.normal.field(talosdoc.Main)) {
			t.Fatalf("shared: %s\nalone: %s", c.normal.canonical(), alone.canonical())
		}
	}
}

func TestLaterDocumentsAreReadAsPartOfTheWhole(t *testing.T) {
	const main = "machine:\n  token: &name |\n    eth0\n---\n"
	c := mustParse(t, []byte(main+"{kind: FutureConfig, link: *name}"))
	if token, link := c.documents.Text("machine.token"), c.documents.Text("FutureConfig.link"); link != token {
		t.Errorf("got %q and %q", token, link)
	}
	if token := mustParse(t, []byte(main)).documents.Text("machine.token"); token != "eth0\n" {
		t.Errorf("got %q", token)
	}
	for _, rest := range []string{"a: b: c", "debug: true", "[a]"} {
		if _, err := Parse([]byte(main + rest)); err == nil || !strings.Contains(err.Error(), "line 5:") {
			t.Errorf("%s gives %v", rest, err)
		}
	}
}

func TestASharedSecretGoesWithItsLastConfig(t *testing.T) {
	text := sample("machine: {token: only-here}")
	first, second := mustParse(t, text), mustParse(t, text)
	if first.at("machine.token") != second.at("machine.token") {
		t.Error("the setting was normalised twice")
	}
	token := weak.Make(first.at("machine.token"))
	if runtime.GC(); token.Value() != nil {
		t.Error("it outlives both configs")
	}
}

func TestWithEqualsItsOwnText(t *testing.T) {
	text := append([]byte("# note\n"), sample("machine: {kubelet: {image: a}}", "LinkConfig/eth0 {mtu: 1500}")...)
	c := mustParse(t, text)
	nodes := yamlnode.Clone(c.documents[0].Node)
	changed, err := c.With(map[talosdoc.Path]string{"machine.kubelet.image": "", "cluster.proxy.image": "1"})
	if err != nil {
		t.Fatal(err)
	}
	if got := told(c.Diff(changed, nil).Changes); got != "add cluster.proxy.image >1\nremove machine.kubelet.image a>" {
		t.Errorf("got\n%s", got)
	}
	if sent, err := changed.Bytes(); err != nil || mustParse(t, sent).Digest() != changed.Digest() {
		t.Errorf("a node would hold another config than was planned: %v\n%s", err, sent)
	}
	if sent, _ := c.Bytes(); string(sent) != string(text) || !c.WasReadFrom(text) || changed.WasReadFrom(nil) {
		t.Errorf("the original became\n%s", sent)
	}
	if !reflect.DeepEqual(yamlnode.Clone(c.documents[0].Node), nodes) {
		t.Error("the nodes that other configs share have changed")
	}
	if _, err := c.With(map[talosdoc.Path]string{"HostnameConfig.hostname": "a"}); err == nil {
		t.Error("a document came from nowhere")
	}
}
