package e2e

import (
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
)

func TestTalosAndK3sShareOneComment(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{Distro: "talos,k3s", Workers: 1, Forge: "gitea", MemoryAPI: true})
	h := &hostedFleet{fleet: f, gitea: f.lab.Gitea}
	h.serve(t, "--interval", "1h")

	labtest.Edit(t, f.lab.Clusters[1], "k3s: {version: v1.32.1+k3s1}")
	number, head := h.propose(t, "both", "talos: {version: v1.12.7}")
	h.awaitComment(t, number, head, "lab2", "v1.12.7", "v1.32.1+k3s1", "Plan ID")
	comments, err := h.gitea.Comments(number)
	if err != nil || len(comments) != 1 {
		t.Errorf("want one comment, got %v (%v)", comments, err)
	}
}
