package reconcile_test

import (
	"bytes"
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/gitopsctl/gitopsctl/internal/lab"
)

// fleetWithANewKubeletFlag starts two simulated Talos nodes, and returns a fleet that is one edit ahead of them.
func fleetWithANewKubeletFlag() (folder string, stop func()) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "gitopsctl-example-")
	must(err)
	l, err := lab.Up(context.Background(), lab.Options{Dir: dir, Workers: 1, MemoryAPI: true})
	must(err)
	must(os.Setenv("SOPS_AGE_KEY", l.Identity.String()))

	path := filepath.Join(l.Repo, l.Clusters[0].SpecPath())
	spec, err := os.ReadFile(path)
	must(err)
	spec = bytes.Replace(spec, []byte("defaults:\n"), []byte("defaults:\n  kubelet: {extraArgs: {max-pods: 250}}\n"), 1)
	must(os.WriteFile(path, spec, 0o600))
	return l.Repo, func() {
		l.Close()
		must(errors.Join(os.Unsetenv("SOPS_AGE_KEY"), os.RemoveAll(dir)))
	}
}
