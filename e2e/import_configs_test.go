package e2e

import (
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// The rules of an import are tested in its own package.
func TestImportConfigsFromTalosctl(t *testing.T) {
	t.Parallel()
	old := newShell(t, t.TempDir())
	old.startProgram(t, "talosctl", "gen", "config", "attic", "https://192.0.2.10:6443", "--kubernetes-version",
		"1.34.3", "--install-image", "example.com/installer:latest", "--talos-version", "v1.11",
		"--config-patch", "machine: {env: {WORD: marker-env}}").wait(t).wantCode(t, 0)
	old.write(t, "copy/worker.yaml", old.read(t, "worker.yaml"))

	user := newShell(t, t.TempDir())
	args := []string{"import", "configs", old.dir, "--name", "new", "--skip", "copy"}
	args = append(args, "--node", "controlplane.yaml=192.0.2.11", "--node", "worker.yaml=192.0.2.21,big@192.0.2.22")
	user.run(t, args...).wantCode(t, 2).wantText(t, "--talos-version")
	user.ok(t, "import", "configs", old.dir, "--name", "bare", "--skip", "copy", "--talos-version", "1.12.6").
		wantText(t, "--node controlplane.yaml=ADDRESS")
	result := user.ok(t, append(args, "--talos-version", "1.12.6")...).wantText(t, "were skipped: talosconfig")

	config := func(s shell, path string) importer.Config {
		c, err := importer.ParseConfig([]byte(s.read(t, path)))
		check(t, err)
		return c
	}
	main := config(old, "controlplane.yaml").Main()
	wantNowhere(t, result, user.dir, "marker-", yamlnode.Text(main, "machine", "ca", "key"),
		yamlnode.Text(main, "cluster", "token"))
	wantInFile(t, user, "clusters/new/cluster.yaml", "name: attic", "version: v1.12.6", "contract: v1.11")

	out := newShell(t, t.TempDir())
	user.ok(t, "render", "-o", out.dir)
	for node, file := range map[string]string{
		"new/controlplane": "controlplane", "new/worker-1": "worker", "new/big": "worker",
		"bare/controlplane": "controlplane", "bare/worker": "worker",
	} {
		paths := config(out, node+".yaml").Differences(config(old, file+".yaml"))
		if len(paths) > 0 {
			t.Errorf("%s differs at %s", node, strings.Join(paths, ", "))
		}
	}
}
