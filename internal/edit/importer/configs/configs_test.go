package configs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"
	machinery "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// This contract's keys are all quick to make.
func newBundle() *secrets.Bundle {
	return must(secrets.NewBundle(secrets.NewClock(), machinery.TalosVersion1_6))
}

var bundle = sync.OnceValue(newBundle)

// generated returns a config as talosctl writes it, with its comments and examples.
func generated(bundle *secrets.Bundle, role machine.Type, patches ...string) string {
	input := must(generate.NewInput("attic", "https://api.example.com:6443", "1.33.4",
		generate.WithSecretsBundle(bundle), generate.WithVersionContract(machinery.TalosVersion1_11),
		generate.WithInstallDisk("/dev/sda"), generate.WithInstallImage("ghcr.io/siderolabs/installer:v1.11.5")))
	c := configpatcher.WithBytes(must(must(input.Config(role)).Bytes()))
	for _, patch := range patches {
		c = must(configpatcher.Apply(c, []configpatcher.Patch{must(configpatcher.LoadPatch([]byte(patch)))}))
	}
	return string(must(c.Bytes()))
}

func controlPlane(patches ...string) string {
	return generated(bundle(), machine.TypeControlPlane, patches...)
}

func worker(patches ...string) string { return generated(bundle(), machine.TypeWorker, patches...) }

func named(name string) string { return "machine: {network: {hostname: " + name + "}}" }

func links(list string) string { return "machine: {network: {interfaces: [" + list + "]}}" }

func static(address string) string {
	return links("{interface: eth0, addresses: [" + address + "/24]}")
}

func installing(tag string) string {
	return `machine: {install: {image: "ghcr.io/siderolabs/installer:` + tag + `"}}`
}

func talosconfigOf(endpoints, nodes string) string {
	ca := yamlnode.Text(must(yamlnode.Read([]byte(worker())))[0], "machine", "ca", "crt")
	return fmt.Sprintf("context: other\ncontexts:\n  attic: {ca: %s, endpoints: [%s], nodes: [%s]}\n"+
		"  other: {ca: b3RoZXI=, endpoints: [192.0.2.99]}\n", ca, endpoints, nodes)
}

func resource(node, id, config string) string {
	return fmt.Sprintf("node: %s\nmetadata: {namespace: config, type: %s, id: %s}\nspec: |\n  %s\n---\n",
		node, resourceType, id, strings.ReplaceAll(config, "\n", "\n  "))
}

type files map[string]string

func newKey(t *testing.T) (recipient string) {
	t.Helper()
	key := must(age.GenerateX25519Identity())
	t.Setenv("SOPS_AGE_KEY", key.String())
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	return key.Recipient().String()
}

// imported returns the nodes as "name address role", and the notes with all that was written.
func imported(t *testing.T, in files, options Options) (nodes, text string, _ error) {
	t.Helper()
	root := t.TempDir()
	options.Dir = t.TempDir()
	for name, content := range in {
		path := filepath.Join(options.Dir, name)
		must(0, os.MkdirAll(filepath.Dir(path), 0o700))
		must(0, os.WriteFile(path, []byte(content), 0o600))
	}
	var paths []string
	d, err := Import(options, root)
	if err == nil {
		paths, err = d.Write(root)
	}
	text = fmt.Sprint(err)
	if err == nil {
		text = strings.Join(d.Notes, "\n")
		for _, path := range paths[:len(paths)-1] {
			text += "\n" + string(must(os.ReadFile(filepath.Join(root, path))))
		}
		for _, n := range must(clusters.Load(os.DirFS(root), "attic", clusters.Options{})).Nodes {
			nodes += fmt.Sprintf(", %s %s %.1s", n.Name, n.Address, n.Role)
		}
	}
	for _, secret := range []string{"marker-", bundle().TrustdInfo.Token, bundle().Cluster.Secret, "LS0tLS1CRUdJT"} {
		if strings.Contains(text, secret) {
			t.Errorf("%q is shown", secret)
		}
	}
	return strings.TrimPrefix(nodes, ", "), text, err
}

func wantTexts(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("want %q in:\n%s", text, got)
		}
	}
}

func TestNamesAndAddresses(t *testing.T) {
	newKey(t)
	roles := func(talosconfig string) files {
		return files{"controlplane.yaml": controlPlane(), "worker.yaml": worker(), "talosconfig": talosconfig}
	}
	const (
		vip     = "{interface: eth0, dhcp: true, vip: {ip: 192.0.2.10}}"
		storage = "{interface: eth1, addresses: [198.51.100.1/24]}"
		routed  = `{interface: eth0, addresses: [192.0.2.11/24, "2001:db8::11/64"],
			routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1}]}`
	)
	for name, c := range map[string]struct {
		files files
		flags []string
		// nodes is empty for a refusal.
		nodes, text string
	}{
		"the roles' configs alone": {
			files: roles(talosconfigOf("127.0.0.1, api.example.com", "")),
			nodes: "controlplane 100::1 c, worker 100::2 w",
			text:  "--node controlplane.yaml=ADDRESS,ADDRESS --node worker.yaml=ADDRESS,ADDRESS",
		},
		"with flags": {
			files: roles(""), flags: []string{"controlplane.yaml=192.0.2.11,192.0.2.12", "worker=big@192.0.2.21"},
			nodes: "controlplane-1 192.0.2.11 c, controlplane-2 192.0.2.12 c, big 192.0.2.21 w",
		},
		"with a talosconfig": {
			files: roles(talosconfigOf("192.0.2.11:50000", "192.0.2.11, 192.0.2.21, 192.0.2.22")),
			nodes: "controlplane 192.0.2.11 c, worker-1 192.0.2.21 w, worker-2 192.0.2.22 w",
			text:  "worker.yaml is taken to be the config of 192.0.2.21, 192.0.2.22",
		},
		"without workers": {
			files: roles(talosconfigOf("192.0.2.11", "")),
			nodes: "controlplane 192.0.2.11 c", text: "worker.yaml was left out",
		},
		"beside what they were made from": {
			files: files{
				"controlplane.yaml": controlPlane(), "patches/one.yaml": named("one"), "README.md": "",
				"patches/template.yaml": "machine:\n  token: {{ .Token }\n", ".old/a.yaml": worker(),
				"nodes/a.YML": "\ufeff" + strings.ReplaceAll(controlPlane(named("one"), links(storage+","+routed)),
					"\n", "\r\n"),
			},
			nodes: "one 192.0.2.11 c", text: "were skipped: README.md, patches/one.yaml, patches/template.yaml\n",
		},
		"in the files' names": {
			files: files{"192.0.2.11.yaml": controlPlane(), "Big_One.yaml": worker(static("192.0.2.21"))},
			nodes: "controlplane-192-0-2-11 192.0.2.11 c, big-one 192.0.2.21 w",
		},
		"a side network is not taken": {
			files: files{"a.yaml": controlPlane(named("one"), links(vip+","+storage))},
			nodes: "one 100::1 c", text: "address: 100::1 # a stand-in",
		},
		"nor is the VIP": {
			files: files{
				"a.yaml":      controlPlane(named("one"), links(vip)),
				"talosconfig": talosconfigOf("192.0.2.10, 192.0.2.11", ""),
			},
			nodes: "one 192.0.2.11 c",
		},
		"nor one of two that would fit": {
			files: files{
				"a.yaml": controlPlane(named("one")), "b.yaml": controlPlane(named("two")),
				"talosconfig": talosconfigOf("192.0.2.11, 192.0.2.12", ""),
			},
			nodes: "one 100::1 c, two 100::2 c", text: "--node a.yaml=ADDRESS --node b.yaml=ADDRESS",
		},
		"a hostname with a domain": {
			files: files{"a.yaml": controlPlane(named("one.example.com"))},
			nodes: "one.example.com one.example.com c", text: "check that DNS knows it",
		},
		"as talosctl gets them": {
			files: files{"all.yaml": resource("192.0.2.11", "persistent", controlPlane(named("staged"))) +
				resource("192.0.2.11", "v1alpha1", controlPlane(named("one"))) +
				resource("192.0.2.21", "v1alpha1", worker())},
			nodes: "one 192.0.2.11 c, worker-192-0-2-21 192.0.2.21 w",
		},
		"one node's config for two": {
			files: files{"a.yaml": controlPlane(named("one"))}, flags: []string{"one=192.0.2.11,192.0.2.12"},
			text: "only one node can have it",
		},
		"two configs for one node": {
			files: files{"a.yaml": controlPlane(static("192.0.2.11")), "b.yaml": worker(static("192.0.2.11"))},
			text:  "b.yaml: a node of a.yaml has the address 192.0.2.11 too",
		},
	} {
		t.Run(name, func(t *testing.T) {
			nodes, text, _ := imported(t, c.files, Options{Nodes: c.flags})
			if nodes != c.nodes {
				t.Errorf("got %q, want %q:\n%s", nodes, c.nodes, text)
			}
			wantTexts(t, text, c.text)
		})
	}
}

func TestRefusals(t *testing.T) {
	newKey(t)
	good := controlPlane(static("192.0.2.11"))
	lineOf := func(text string) int { return 1 + strings.Count(good[:strings.Index(good, text)], "\n") }
	stranger := must(age.GenerateX25519Identity()).Recipient().String()
	for want, in := range map[string]files{
		"has no whole machine config; its files are: a.yaml": {"a.yaml": named("one")},
		"has no control plane's config":                      {"a.yaml": worker(static("192.0.2.21"))},
		"b.yaml: this config and a.yaml belong to different clusters": {
			"a.yaml": good, "b.yaml": generated(newBundle(), machine.TypeWorker),
		},
		"c.yaml: this config and a.yaml belong to different clusters": {
			"a.yaml": good, "c.yaml": worker("cluster: {clusterName: cellar}"),
		},
		fmt.Sprintf("a.yaml:%d: ", lineOf("wipe: false")): {
			"a.yaml": strings.Replace(good, "wipe: false", "wipe: marker-value", 1),
		},
		"b.yaml:":                     {"a.yaml": good, "b.yaml": worker() + "\nbroken: [\n"},
		"the document v1alpha1 twice": {"a.yaml": good + "---\n" + worker()},
		"no age key opens it":         {"a.yaml": string(must(sops.Encrypt([]byte(good), []string{stranger})))},
		"no config has an installer":  {"a.yaml": controlPlane(static("192.0.2.11"), installing("latest"))},
		"names Talos v1.7.0; if that is out of date, pass the version": {
			"a.yaml": controlPlane(static("192.0.2.11"), installing("v1.7.0")),
		},
	} {
		if _, text, err := imported(t, in, Options{}); err == nil || !strings.Contains(text, want) {
			t.Errorf("want a refusal with %q, got %v", want, err)
		}
	}
}

func TestVersions(t *testing.T) {
	newKey(t)
	in := files{
		"a.yaml": controlPlane(static("192.0.2.11")), "b.yaml": worker(static("192.0.2.21"), installing("v1.12.6")),
		"other/c.yaml": generated(newBundle(), machine.TypeWorker),
	}
	_, text, _ := imported(t, in, Options{Skip: []string{"other/"}})
	wantTexts(t, text, "  version: v1.11.5\n", "contract: v1.11", "role: worker\n    talosVersion: v1.12.6\n")
	if strings.Contains(text, "image") {
		t.Errorf("the spec needs no image:\n%s", text)
	}
	_, text, _ = imported(t, in, Options{Skip: []string{"other"}, TalosVersion: "1.12.6"})
	wantTexts(t, text, "  version: v1.12.6\n", "installer:v1.11.5", "a patch pins")
}

func TestVersionsTooFarApartBecomeTheNewest(t *testing.T) {
	newKey(t)
	_, text, err := imported(t, files{
		"a.yaml": controlPlane(static("192.0.2.11")), "b.yaml": controlPlane(static("192.0.2.12")),
		"c.yaml": controlPlane(static("192.0.2.13"), installing("v1.13.2")),
	}, Options{})
	must(0, err)
	wantTexts(t, text, "the first plan upgrades the others", "  version: v1.13.2\n", "installer:v1.11.5")
	if strings.Contains(text, "talosVersion") {
		t.Errorf("a node has a version of its own:\n%s", text)
	}
}

func TestSecretsStayEncrypted(t *testing.T) {
	recipients := []string{newKey(t), must(age.GenerateX25519Identity()).Recipient().String()}
	config := controlPlane(static("192.0.2.11"), "machine: {env: {WORD: marker-env}}")
	_, _, err := imported(t, files{"a.yaml": config}, Options{})
	must(0, err)

	sealed := string(must(sops.Encrypt([]byte(config), recipients)))
	_, text, _ := imported(t, files{"a.sops.yaml": sealed, "a.yaml": config}, Options{})
	wantTexts(t, text, "recipient: "+recipients[1], "a.yaml is a copy of a.sops.yaml", "encrypted whole")
}

func TestWhatSOPSHasPickedStaysEncrypted(t *testing.T) {
	recipient := newKey(t)
	encrypted := func(keys string) files {
		cmd := exec.CommandContext(t.Context(), "sops", "encrypt", "--age", recipient, "--filename-override", "a.yaml",
			"--encrypted-regex", "^(crt|key|token|secret.*|"+keys+")$")
		cmd.Stdin = strings.NewReader(strings.Replace(controlPlane(), "    certSANs: []",
			"    certSANs:\n        # Ours.\n        - marker-name.example.com\n       ", 1))
		return files{"192.0.2.11.yaml": string(must(cmd.Output()))}
	}
	_, text, _ := imported(t, encrypted("certSANs"), Options{})
	wantTexts(t, text, "- ${{ secrets.machine_certSANs }}")

	hidden := encrypted("certSANs|endpoint")
	_, text, _ = imported(t, hidden, Options{})
	wantTexts(t, text, "the cluster's endpoint is encrypted", "--reveal")
	_, text, _ = imported(t, hidden, Options{Reveal: true})
	wantTexts(t, text, "endpoint: https://api.example.com:6443")
}
