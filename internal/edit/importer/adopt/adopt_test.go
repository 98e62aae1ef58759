package adopt

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	talosmachine "github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// running describes a cluster of a control plane and two workers.
type running struct {
	version, contract, schematic, platform string
	// patch goes to every node, and more is appended to each config. In both, NODE stands for the node's name.
	patch, more string
}

func (r running) machines(bundle *secrets.Bundle) []*Machine {
	input := must(generate.NewInput("attic", "https://192.0.2.10:6443", "1.33.4",
		generate.WithSecretsBundle(bundle),
		generate.WithVersionContract(must(config.ParseContractFromVersion(r.contract))),
		generate.WithInstallDisk("/dev/sda"), generate.WithInstallImage("ghcr.io/siderolabs/installer:"+r.version)))
	var machines []*Machine
	for i, role := range []talosmachine.Type{
		talosmachine.TypeControlPlane, talosmachine.TypeWorker, talosmachine.TypeWorker,
	} {
		m := &Machine{
			Name: fmt.Sprint("node", i), Address: fmt.Sprint("192.0.2.1", i+1), Version: r.version,
			Schematic: r.schematic, Platform: r.platform,
		}
		c := configpatcher.WithConfig(must(input.Config(role)))
		if r.patch != "" {
			c = must(configpatcher.Apply(c, []configpatcher.Patch{
				must(configpatcher.LoadPatch([]byte(strings.ReplaceAll(r.patch, "NODE", m.Name)))),
			}))
		}
		if err := m.SetConfig(append(must(c.Bytes()), strings.ReplaceAll(r.more, "NODE", m.Name)...)); err != nil {
			panic(err)
		}
		machines = append(machines, m)
	}
	return machines
}

// adopted writes the machines' spec, checks that it renders their configs, and returns all its files and notes.
func adopted(t *testing.T, machines []*Machine) (text string) {
	t.Helper()
	d, root := importer.New("attic", "the live cluster"), t.TempDir()
	if err := Cluster(d, machines); err != nil {
		t.Fatal(err)
	}
	paths, err := d.Write(root)
	if err != nil {
		t.Fatal(err)
	}
	c := must(clusters.Load(os.DirFS(root), "attic", clusters.Options{}))
	rendered := must(machineconfig.Render(c))
	for i, m := range machines {
		if elsewhere := nodemeta.ThroughAPI(c, c.Nodes[i]); !elsewhere.Empty() {
			t.Errorf("the spec changes the Node %s: %v", m.Name, elsewhere)
		}
		config := must(importer.ParseConfig(rendered.Nodes[i].Files[0].Content))
		if paths := config.Differences(must(must(importer.ParseConfig(m.raw)).Normal())); len(paths) > 0 {
			t.Errorf("%s differs at %v", m.Name, paths)
		}
		if changes := must(confdiff.Talos(m.raw, rendered.Nodes[i].Files[0].Content, nil)).Changes; len(changes) > 0 {
			t.Errorf("the spec changes %s: %v", m.Name, changes)
		}
	}
	for _, path := range paths {
		if strings.HasPrefix(path, "clusters/") {
			text += string(must(os.ReadFile(filepath.Join(root, path))))
		}
	}
	return text + strings.Join(d.Notes, "\n")
}

// setUp gives the test an age key, and returns a bundle whose keys are quick to make.
func setUp(t *testing.T) *secrets.Bundle {
	t.Helper()
	t.Setenv("SOPS_AGE_KEY", must(age.GenerateX25519Identity()).String())
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	return must(secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6))
}

func TestAdopt(t *testing.T) {
	bundle := setUp(t)
	schematic := strings.Repeat("ab", 32)

	for name, c := range map[string]struct {
		running
		want, not []string
	}{
		"untouched": {
			running: running{version: "v1.13.2", contract: "v1.13"},
			want:    []string{"contract: v1.13", "setHostname: false"},
			not:     []string{"patches", "installImage"},
		},
		"upgraded since it was generated": {
			running: running{version: "v1.12.6", contract: "v1.10", patch: `machine:
  network:
    hostname: NODE
    nameservers: [192.0.2.53]
    interfaces: [{interface: eth0, dhcp: true, mtu: 9000}]
  install: {image: "ghcr.io/siderolabs/installer:v1.10.1"}`},
			want: []string{"contract: v1.11", "  nameservers:", "mtu: 9000", "a patch pins machine.install.image"},
			not:  []string{"setHostname", "hostname:"},
		},
		"upgraded to a schematic": {
			running: running{
				version: "v1.12.6", contract: "v1.12", schematic: schematic,
				patch: `machine: {install: {image: "ghcr.io/siderolabs/installer:v1.12.1"}}`,
			},
			want: []string{"schematic: " + schematic, "another schematic"},
		},
		"on a cloud, with the stock installer in its config": {
			running: running{version: "v1.12.6", contract: "v1.12", platform: "nocloud"},
			want:    []string{"platform: nocloud"},
		},
		"a kind from a newer Talos": {
			running: running{
				version: "v1.14.0", contract: "v1.13", more: "---\napiVersion: v1alpha1\nkind: FutureConfig\nname: " +
					"one\nword: marker-future\nsize: 3\non: true\n",
			},
			want: []string{"kind: FutureConfig", "name: one"},
		},
		"secrets in unusual places": {
			running: running{version: "v1.12.6", contract: "v1.12", patch: `machine:
  env: {WHO: NODE, PIN: "1234", COPY: ` + bundle.TrustdInfo.Token + `}
  nodeAnnotations: {join: "with ` + bundle.Secrets.BootstrapToken + `"}
  kubelet: {extraArgs: {api-token: marker-argument}}
cluster:
  extraManifests: ["https://user:marker-url@example.com/a.yaml"]`},
			not: []string{"1234\"", bundle.TrustdInfo.Token, bundle.Secrets.BootstrapToken},
		},
		"generated settings taken out": {
			running: running{version: "v1.12.6", contract: "v1.12", patch: `machine:
  install: {$patch: delete}
cluster:
  discovery: {enabled: false, registries: {$patch: delete}}
---
apiVersion: v1alpha1
kind: HostnameConfig
$patch: delete`, more: "---\napiVersion: v1alpha1\nkind: HostnameConfig\nhostname: fixed-NODE\n"},
		},
		"labels and taints that a worker cannot set": {
			running: running{version: "v1.12.6", contract: "v1.12", patch: `machine:
  nodeLabels: {node-role.kubernetes.io/NODE: "", rack: a}
  nodeTaints: {NODE: NoSchedule}`},
			want: []string{"rack: a"},
		},
		"mirrors": {
			running: running{version: "v1.11.5", contract: "v1.11", patch: `machine: {registries: {mirrors: {
  docker.io: {endpoints: ["https://hub.example.com"]}, factory.talos.dev: {endpoints: ["https://f.example.com"]},
  ghcr.io: {endpoints: ["https://NODE.example.com"]}}}}`},
			want: []string{"\nmirrors:\n  docker.io:\n    - https://hub.example.com\n\n", "https://node2.example.com"},
		},
		"empty and yet present": {
			running: running{
				version: "v1.11.5", contract: "v1.11",
				patch: `[{op: add, path: /machine/env, value: {}}, {op: add, path: /machine/files, value: []},
  {op: add, path: /machine/sysctls, value: {}}]`,
			},
			want: []string{"path: /machine/env, value: {}}", "path: /machine/files, value: []}"},
			// Talos takes no notice when this one goes.
			not: []string{"/machine/sysctls"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			text := adopted(t, c.machines(bundle))
			for _, want := range c.want {
				if strings.Count(text, want) != 1 {
					t.Errorf("want %q once in:\n%s", want, text)
				}
			}
			for _, not := range append(c.not, "marker-", "fail on") {
				if strings.Contains(text, not) {
					t.Errorf("want no %q in:\n%s", not, text)
				}
			}
		})
	}
}

// "talosctl upgrade" leaves the config's installer at the version that the other nodes run.
func TestANodeThatIsAheadKeepsItsVersionAndItsConfig(t *testing.T) {
	machines := running{version: "v1.12.6", contract: "v1.12"}.machines(setUp(t))
	machines[2].Version = "v1.13.2"
	text := adopted(t, machines)
	for _, want := range []string{"  version: v1.12.6\n", "talosVersion: v1.13.2", "installer:v1.12.6"} {
		if strings.Count(text, want) != 1 {
			t.Errorf("want %q once in:\n%s", want, text)
		}
	}
}
