//go:build release

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

// TestInstallFromAClone installs what is committed. It needs the tag "release", because a clone
// compiles the whole project again.
func TestInstallFromAClone(t *testing.T) {
	clone, bin := checkout(t), t.TempDir()
	origin := "file://" + clone.dir
	clone.dir = t.TempDir()
	runBuild(t, clone, "git", "clone", "--quiet", origin, ".")
	runBuild(t, clone.with("GOBIN="+bin), "make", "install")
	check(t, os.RemoveAll(clone.dir))
	newServeStory(t).wantReconciledBy(t, filepath.Join(bin, "gitopsctl"))
}
