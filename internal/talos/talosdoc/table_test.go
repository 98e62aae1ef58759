package talosdoc

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// The table is written by hand. Machinery and a real Talos 1.12 check it.
func TestKinds(t *testing.T) {
	for _, k := range Rows {
		name := k.Kind()
		if len(k.Keys()) > 0 {
			continue
		}
		if !(Document{APIVersion: "v1alpha1", Kind: name}).Known() {
			t.Errorf("machinery does not know %s", name)
		}
		if k.Since < 12 {
			continue
		}
		file := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(file, []byte("apiVersion: v1alpha1\nkind: "+name), 0o600); err != nil {
			t.Fatal(err)
		}
		output, err := exec.Command("talosctl", "validate", "--mode", "metal", "--config", file).CombinedOutput()
		if err != nil && len(output) == 0 {
			t.Fatal(err)
		}
		if refused := bytes.Contains(output, []byte("not registered")); refused != (k.Since > 12) {
			t.Errorf("%s is listed for 1.%d, and talosctl 1.12 says: %s", name, k.Since, output)
		}
	}
}
