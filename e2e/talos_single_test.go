package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

func TestTalosOneNode(t *testing.T) {
	t.Parallel()
	newFleet(t, lab.Options{}).tell(t,
		story{"it reboots without a drain", testOnlyNodeReboots},
		story{"client configs work", testClientConfigs},
		story{"drift and a staged config show", testHandEdits},
		story{"no secret shows", testNoSecretShows},
		story{"it is mended without its API", testMendedWithoutAPI},
	)
}

func testOnlyNodeReboots(t *testing.T, f fleet) {
	since := f.lab.Events.FromNow()
	f.edit(t, "defaults: {patches: [{machine: {env: {ALONE: here}}}]}")
	if p := f.plan(t); len(p.Steps) != 1 || !p.Steps[0].Reboot || p.Steps[0].Drain {
		t.Fatalf("want one reboot and no drain, got %+v", p.Steps)
	}
	f.apply(t).wantText(t, "outage")
	wantNodes(t, "rebooted", since().Nodes(sim.EventUp), "cp1")
}

// byHand runs talosctl on cp1, with a talosconfig that gitopsctl made.
func (f fleet) byHand(t *testing.T, role string, args ...string) outcome {
	t.Helper()
	config := filepath.Join(t.TempDir(), "talosconfig")
	f.ok(t, "talosconfig", "lab", "--role", role, "-o", config)
	return f.startProgram(t, "talosctl",
		append(args, "--talosconfig", config, "--nodes", f.cluster.Machine("cp1").Address)...).wait(t)
}

func testClientConfigs(t *testing.T, f fleet) {
	f.byHand(t, "os:reader", "version").wantCode(t, 0).wantText(t, "Server:")
	f.byHand(t, "os:reader", "get", "machineconfig").wantText(t, "not authorized")
	if config := f.ok(t, "talosconfig").stdout; strings.Contains(config, "nodes:") {
		t.Error("the talosconfig has default nodes")
	}
	config := filepath.Join(t.TempDir(), "kubeconfig")
	f.ok(t, "kubeconfig", "lab", "-o", config)
	f.kubectl(t, "--kubeconfig", config, "get", "nodes").wantText(t, "cp1")

	f.wantReadOnlyKubeconfig(t)
	f.ok(t, "talosconfig", "--read-only", "-o", config).wantText(t, "bootstrap token")
	f.startProgram(t, "talosctl", "reboot", "--wait=false", "--talosconfig", config,
		"--nodes", f.cluster.Machine("cp1").Address).wait(t).wantCode(t, 1).wantText(t, "not authorized")
	f.run(t, "talosconfig", "--read-only", "--role", "os:admin").wantCode(t, 2)
}

func (f fleet) wantReadOnlyKubeconfig(t *testing.T) {
	t.Helper()
	config := filepath.Join(t.TempDir(), "kubeconfig")
	f.ok(t, "kubeconfig", "lab", "--read-only", "-o", config).wantText(t, "reads no Secret")
	kubectl := func(args ...string) outcome {
		return f.startProgram(t, "kubectl", append([]string{"--kubeconfig", config}, args...)...).wait(t)
	}
	labtest.Eventually(t, "the bindings to hold", func() bool { return kubectl("get", "nodes,pods", "-A").code == 0 })
	kubectl("get", "secrets", "-A").wantCode(t, 1).wantText(t, "Forbidden")
	kubectl("create", "configmap", "new").wantCode(t, 1).wantText(t, "forbidden")
	f.run(t, "kubeconfig", "lab", "--read-only", "--ttl", "1m").wantCode(t, 2).wantText(t, "at least 10m")
}

func (f fleet) patchByHand(t *testing.T, mode, patch string) {
	t.Helper()
	f.byHand(t, "os:admin", "patch", "machineconfig", "--mode", mode, "--patch", patch).wantCode(t, 0)
}

func testHandEdits(t *testing.T, f fleet) {
	f.patchByHand(t, "no-reboot", "machine: {nodeLabels: {by: hand}}")
	drifted := f.plan(t)
	if !drifted.Drifted() || len(drifted.NeedsPerson) == 0 {
		t.Fatalf("want drift that needs a person, got %+v", drifted)
	}
	f.patchByHand(t, "no-reboot", "machine: {nodeLabels: {by: foot}}")
	f.run(t, "apply", "--yes", "--plan", drifted.ID).wantCode(t, 2).wantText(t, "the plan has changed")
	f.apply(t)

	since := f.lab.Events.FromNow()
	f.patchByHand(t, "staged", "machine: {env: {THEIRS: staged}}")
	f.run(t, "reboot", "lab", "cp1", "--yes").wantCode(t, 2).wantText(t, "--allow staged-config")
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "--allow staged-config")
	f.apply(t, "--allow", "staged-config")
	wantNodes(t, "rebooted", since().Nodes(sim.EventDown))
}

func testNoSecretShows(t *testing.T, f fleet) {
	spec, err := f.cluster.Spec()
	check(t, err)
	wanted, live := "w"+rand.Text(), "l"+rand.Text()
	encrypted, err := sops.Encrypt([]byte("marker: "+wanted+"\n"), []string{f.lab.Identity.Recipient().String()})
	check(t, err)
	f.write(t, "clusters/lab/vars.sops.yaml", string(encrypted))
	f.edit(t, `{secretVars: vars.sops.yaml, controlPlanes: {annotations: {plain: "${{ secrets.marker }}"},
		patches: [{cluster: {extraManifestHeaders: {X-Team: "${{ secrets.marker }}"}}}]}}`)
	f.patchByHand(t, "no-reboot",
		fmt.Sprintf(`{machine: {registries: {config: {registry.test: {auth: {username: u, password: %s}}}}},
		cluster: {inlineManifests: [{name: s, contents:
		'{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: default}, stringData: {a: %[1]s}}'}]}}`, live))

	var shown strings.Builder
	for _, format := range []string{"text", "json", "markdown"} {
		for _, command := range []string{"diff", "plan", "status"} {
			fmt.Fprint(&shown, f.run(t, command, "--format", format))
		}
	}
	fmt.Fprint(&shown, f.apply(t).wantText(t, "(sensitive value changed)"))
	f.commit(t, "Use a secret")
	// A node's refusal quotes the keys that it does not know, with their values.
	f.edit(t, `controlPlanes: {patches: [{apiVersion: v1alpha1, kind: FutureConfig, word: "${{ secrets.marker }}"}]}`)
	fmt.Fprint(&shown, f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t,
		"does not know one of the config's document kinds"))
	f.discard(t)
	f.wantEmptyPlan(t)

	for _, secret := range append(spec.Sensitive, wanted, live) {
		for _, form := range []string{secret, base64.StdEncoding.EncodeToString([]byte(secret))} {
			if len(secret) >= 16 && strings.Contains(shown.String(), form) {
				t.Errorf("%q shows in:\n%s", form, shown.String())
			}
		}
	}
}

func testMendedWithoutAPI(t *testing.T, f fleet) {
	f.patchByHand(t, "no-reboot", "cluster: {apiServer: {extraArgs: {bogus-flag: x}}, proxy: {mode: ipvs}}")
	api := f.cluster.Machine("cp1").Address + ":6443"
	labtest.Eventually(t, "the API server to crash", func() bool { return !answers(api) })
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "the Kubernetes API does not answer", "--skip-gates")
	f.ok(t, "apply", "--yes", "--node", "cp1", "--skip-gates").wantText(t, "own manifests stay as they are")
	f.wantEmptyPlan(t)
}
