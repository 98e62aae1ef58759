package machineconfig

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
)

func repeated(count int, format string) string {
	var text strings.Builder
	for i := range count {
		_, _ = fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func inlinePatches(items string) talosFleet {
	return talosFleet{settings: "defaults:\n  installDisk: /dev/sda\n  patches:\n" + items}
}

func TestTalosPatchingGrowsWithItsInput(t *testing.T) {
	const extension = "---\napiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: e%d\nenvironment: [A=b]\n"
	const operation = "[{op: add, path: /machine/certSANs/-, value: h%d}]\n"
	for name, fleet := range map[string]func(n int) talosFleet{
		"documents":         func(n int) talosFleet { return patched(repeated(n, extension)) },
		"lists of JSON6902": func(n int) talosFleet { return patched(repeated(n, "---\n"+operation)) },
		"JSON6902 patches":  func(n int) talosFleet { return inlinePatches(repeated(n, "    - "+operation)) },
		"patches with a warning each": func(n int) talosFleet {
			return inlinePatches(repeated(n, "    - machine: {nodeTaints: {t%d: NoSchedule}}\n"))
		},
	} {
		allocations := func(n int) float64 {
			c := fleet(n).load(t)
			return testing.AllocsPerRun(1, func() {
				if _, err := Render(c); err != nil {
					t.Fatal(err)
				}
			})
		}
		if growth := allocations(400) / allocations(50); growth > 14 {
			t.Errorf("%s: 8 times as many take %.0f times the allocations", name, growth)
		}
	}
}

func TestTalosPatchingEqualsMachinerys(t *testing.T) {
	const named = "apiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: e%d\n"
	documents := []string{
		"machine: {certSANs: [h%d]}\n", "machine: {sysctls: {a: '%d'}}\n",
		"machine: {kubelet: {extraConfig: {a: {b%d: [1]}}}}\n", "machine: {sysctls: {$patch: delete}} # %d\n",
		named + "environment: [A=b]\n", named + "configFiles: [{mountPath: /a, content: b}]\n",
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range 20 {
		var texts []string
		for range 12 {
			text := fmt.Sprintf(documents[random.IntN(len(documents))], random.IntN(3))
			if texts = append(texts, text); strings.Contains(text, "name: e0") {
				texts = append(texts, fmt.Sprintf(named, 0)+"$patch: delete\n")
			}
		}
		c := patched(strings.Join(texts, "---\n")).load(t)
		cluster, _ := newTalosCluster(c)
		generated, _ := cluster.generate(&c.Nodes[1])
		bare, _ := container.New(generated...)
		patches, err := configpatcher.LoadPatches(texts)
		if err != nil {
			t.Fatal(err)
		}
		output, err := configpatcher.Apply(configpatcher.WithConfig(bare), patches)
		if err != nil {
			t.Fatal(err)
		}
		want, _ := output.Bytes()
		got, _, findings := cluster.render(&c.Nodes[1], &encoder{})
		if len(got.Files) != 1 || string(got.Files[0].Content) != string(want) {
			t.Fatalf("%q give %v and\n%s\nwant\n%s", texts, findings, got.Files, want)
		}
	}
}

func TestTalosNamesTheOneWrongPatchOfMany(t *testing.T) {
	const good = "    - [{op: add, path: /machine/certSANs/-, value: h%d}]\n"
	for _, wrong := range []string{"[{op: remove, path: /machine/none}]", "machine: {files: [{op: x, path: /var/a}]}"} {
		_, err := Render(inlinePatches(repeated(10, good) + "    - " + wrong + "\n" + repeated(40, good)).load(t))
		if err == nil || !strings.HasPrefix(err.Error(), "clusters/c/cluster.yaml:18:") {
			t.Errorf("%s on line 18 gives %v", wrong, err)
		}
	}
}

func TestTalosLooksForTheLinesOfOnlyTheFirstFindings(t *testing.T) {
	empty := "---\n" + document("KubeInlineManifestConfig/m%d")
	warnings := on14(repeated(maxLines+1, empty)).render(t).Warnings
	if len(warnings) != maxLines+1 {
		t.Fatalf("got %d warnings", len(warnings))
	}
	if last, beyond := warnings[maxLines-1].Position, warnings[maxLines].Position; last.Line != 4*maxLines-1 ||
		beyond.File != last.File || beyond.Line > 2 {
		t.Errorf("the last two are at %s and %s", last, beyond)
	}
}
