package e2e

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// clientConfigs are a talosconfig and a kubeconfig, as gitopsctl made them at one moment.
type clientConfigs struct {
	fleet
	talos, kube string
}

func (f fleet) clientConfigs(t *testing.T) clientConfigs {
	dir := t.TempDir()
	c := clientConfigs{f, filepath.Join(dir, "talosconfig"), filepath.Join(dir, "kubeconfig")}
	f.ok(t, "talosconfig", "-o", c.talos)
	f.ok(t, "kubeconfig", "-o", c.kube)
	return c
}

// wantCodes has talosctl go straight to each node, and kubectl to the endpoint. suffix picks the context.
func (c clientConfigs) wantCodes(t *testing.T, code int, suffix string) {
	t.Helper()
	for _, machine := range c.cluster.Machines {
		c.startProgram(t, "talosctl", "version", "--talosconfig", c.talos, "--context", "lab"+suffix,
			"--endpoints", machine.Address, "--nodes", machine.Address).wait(t).wantCode(t, code)
	}
	c.startProgram(t, "kubectl", "--kubeconfig", c.kube, "--context", "admin@lab"+suffix, "get", "nodes").
		wait(t).wantCode(t, code)
}

func TestTalosRotation(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{Workers: 1})
	f.apply(t)
	old := f.clientConfigs(t)
	old.wantCodes(t, 0, "")
	tokens := func() string {
		return f.kubectl(t, "get", "secrets", "-n", "kube-system", "-o", "name",
			"--field-selector", "type=bootstrap.kubernetes.io/token").stdout
	}
	oldToken, since := tokens(), f.lab.Events.FromNow()

	var shown strings.Builder
	for _, what := range []string{"talos-ca", "kubernetes-ca", "tokens"} {
		fmt.Fprint(&shown, f.ok(t, "secrets", "rotate", "lab", what))
	}
	fmt.Fprint(&shown, f.run(t, "diff", "--base", "HEAD", "--format", "json").wantText(t, "drop the old Kubernetes CA"))
	commit := f.commit(t, "Rotate all")
	for _, format := range []string{"text", "json", "markdown"} {
		fmt.Fprint(&shown, f.run(t, "plan", "--format", format).wantText(t, "the old Talos CA"))
	}

	t.Log("Before the apply, only the second context gets in, and the controller waits for a person.")
	f.ok(t, "talosconfig").wantText(t, "--context lab-rotating")
	fresh := f.clientConfigs(t)
	fresh.wantCodes(t, 0, "-rotating")
	fresh.wantCodes(t, 1, "")
	controller := serveWith(t, f.shell, binary(t, "gitopsctl"), "--repo", ".")
	controller.awaitState(t, commit, status.OutOfSync)
	controller.awaitChecks(t)
	page := controller.get(t, "/api/fleet")
	controller.terminate(t)
	if !strings.Contains(page, "it replaces credentials of the cluster") || since().Count(sim.EventConfigure) > 0 {
		t.Fatalf("the controller says %s, and the nodes have done:\n%s", page, since())
	}

	fmt.Fprint(&shown, page, controller.output(), f.apply(t))
	fresh.wantCodes(t, 0, "")
	old.wantCodes(t, 1, "")
	f.startProgram(t, "kubectl", "--kubeconfig", old.kube, "--insecure-skip-tls-verify", "get", "--raw", "/api").
		wait(t).wantCode(t, 1).wantText(t, "logged in")
	if now := tokens(); now == oldToken || strings.Count(now, "\n") != 1 {
		t.Errorf("the bootstrap tokens were %q, and are %q", oldToken, now)
	}

	const file = "clusters/lab/secrets.sops.yaml"
	plain := f.with("EDITOR=cat").ok(t, "secrets", "edit", file).wantText(t, "previous:").stdout
	for line := range strings.Lines(plain) {
		_, secret, _ := strings.Cut(strings.TrimSpace(line), ": ")
		decoded, _ := base64.StdEncoding.DecodeString(secret)
		_, body, _ := strings.Cut(string(decoded), "-----\n")
		for _, form := range []string{secret, body[:min(len(body), 64)]} {
			if len(form) >= 16 && strings.Contains(shown.String(), form) {
				t.Errorf("%q shows in:\n%s", form, shown.String())
			}
		}
	}

	t.Log("The old secrets can then leave the file.")
	f.with("EDITOR=sed -i '/^previous:/,$d'").ok(t, "secrets", "edit", file).wantText(t, "saved")
	f.wantEmptyPlan(t)
}
