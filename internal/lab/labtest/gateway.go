package labtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// GatewayBundle returns a real Gateway API bundle, put together from its Go module as the release is.
func GatewayBundle(t testing.TB, version, channel string) []byte {
	t.Helper()
	command := exec.Command("go", "mod", "download", "-json", "sigs.k8s.io/gateway-api@"+version)
	// Outside our module, so that go.sum stays as it is.
	command.Dir = t.TempDir()
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	var module struct{ Dir string }
	check(t, json.Unmarshal(output, &module))
	files, err := filepath.Glob(filepath.Join(module.Dir, "config", "crd", channel, "gateway.*.yaml"))
	check(t, err)
	var bundle []byte
	for _, file := range files {
		content, err := os.ReadFile(file)
		check(t, err)
		bundle = append(append(bundle, "\n---\n"...), content...)
	}
	return bundle
}
