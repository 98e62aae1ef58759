package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func TestK3sRotation(t *testing.T) {
	t.Parallel()
	// The install script keeps the token in the unit's environment.
	f := newFleet(t, lab.Options{Distro: "k3s", ControlPlanes: 3, Workers: 1, K3sInstaller: true})
	f.apply(t)
	before, err := f.cluster.Spec()
	check(t, err)
	oldConfig, newConfig := filepath.Join(t.TempDir(), "old"), filepath.Join(t.TempDir(), "new")
	f.ok(t, "kubeconfig", "lab", "-o", oldConfig)
	f.kubectl(t, "--kubeconfig", oldConfig, "get", "nodes")

	f.run(t, "secrets", "rotate", "lab", "talos-ca").wantCode(t, 2).wantText(t, "a K3s cluster has none")
	said := f.ok(t, "secrets", "rotate", "lab", "certificates").String() +
		f.ok(t, "secrets", "rotate", "lab", "tokens").String()
	const all = "rotate cp1, rotate cp2, rotate cp3, rotate worker1"
	steps := strings.Join([]string{all, all, "rotate system-pods", all, all}, ", ")
	keyless := f.with("SOPS_AGE_KEY=", "SOPS_AGE_KEY_FILE="+filepath.Join(t.TempDir(), "none"))
	offline := keyless.run(t, "diff", "--base", "HEAD", "--format", "json").wantCode(t, 1)
	wantSteps(t, offline.plans(t)[0], steps)
	f.commit(t, "Rotate the secrets")
	wantSteps(t, f.plan(t), steps)

	since := f.lab.Events.FromNow()
	said += offline.String() + f.run(t, "plan").String() + f.apply(t).String()
	if history := since(); history.MostDown() != 1 || history.Count(sim.EventQuorumLost) > 0 ||
		history.Count(k3shost.EventCrash)+history.Count(k3shost.EventDistrust) > 0 {
		t.Errorf("want one node down at a time, and none shut out:\n%s", history)
	}

	secret := func(path string) string {
		return f.startProgram(t, "sops", "--decrypt", "--extract", path, "clusters/lab/secrets.sops.yaml").
			wait(t).wantCode(t, 0).stdout
	}
	token := secret(`["token"]`)
	for _, name := range []string{"cp1", "cp2", "cp3", "worker1"} {
		h := f.cluster.K3sHost(name)
		if name != "worker1" && (h.Takes(before.K3s.Token) || !h.Takes(token)) {
			t.Errorf("%s does not take the new token alone", name)
		}
		_, commands := h.Logins()
		said += strings.Join(commands, "\n")
		data := f.lab.Path("hosts", "lab", name, "var/lib/rancher/k3s")
		copies, _ := filepath.Glob(data + "/*/tls-*")
		staged, _ := filepath.Glob(data + "/*/gitopsctl*")
		if _, err := os.Stat(data); err != nil || len(copies)+len(staged) > 0 {
			t.Errorf("%s keeps %v (%v)", name, slices.Concat(copies, staged), err)
		}
	}
	for _, hidden := range []string{
		before.K3s.Token, token, strings.Fields(secret(`["authorities"]["client"]["key"]`))[4],
		strings.Fields(secret(`["authorities"]["serviceAccountKey"]`))[5],
	} {
		if strings.Contains(said, hidden) {
			t.Error("a secret is in the output or in a command line")
		}
	}

	f.ok(t, "kubeconfig", "lab", "-o", newConfig)
	f.kubectl(t, "--kubeconfig", newConfig, "get", "nodes").wantText(t, "worker1")
	// A thief would not mind the server's certificate, so it is the server that must refuse.
	stolen, err := clientcmd.LoadFromFile(oldConfig)
	check(t, err)
	for _, cluster := range stolen.Clusters {
		cluster.CertificateAuthorityData = []byte(secret(`["authorities"]["server"]["crt"]`))
	}
	check(t, clientcmd.WriteToFile(*stolen, oldConfig))
	f.startProgram(t, "kubectl", "--kubeconfig", oldConfig, "get", "--raw=/api/v1/nodes").wait(t).
		wantCode(t, 1).wantText(t, "Unauthorized")

	// A second rotation moves the first one's authorities, and the diff knows them without a key.
	f.ok(t, "secrets", "rotate", "lab", "kubernetes-ca")
	wantSteps(t, keyless.run(t, "diff", "--base", "HEAD", "--format", "json").plans(t)[0], steps[len(all)+2:])
	f.discard(t)
	f.edit(t, "defaults: {labels: {rack: a}}")
	wantSteps(t, keyless.run(t, "diff", "--base", "HEAD", "--format", "json").plans(t)[0],
		strings.ReplaceAll(all, "rotate", "label"))
}
