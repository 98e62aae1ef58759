package clusters

import (
	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// PreviousK3sSecrets is what one rotation has replaced. What it left alone is empty.
type PreviousK3sSecrets struct {
	Token, AgentToken string
}

// K3sAuthorities are the certificate authorities that a K3s cluster is to have.
type K3sAuthorities struct{}

func (l *loader) k3sSecrets(c *Cluster, at *yamltree.Node) {
	tree := l.clusterSecrets(c, at)
	if tree == nil {
		return
	}
	// A mistyped line can turn a token into a key, so no key is quoted.
	known := tree.WithEntries(nil)
	for _, e := range tree.Entries {
		if e.Key == "token" || e.Key == "agentToken" {
			known = known.With(e.Key, e.Value)
		} else {
			l.fail(e.Value, spec.Suggest(e.Key, []string{"token", "agentToken"}), "unknown key in the K3s secrets")
		}
	}
	var file spec.K3sSecrets
	l.decoder.Decode(known, "", &file)
	c.K3s.Token, c.K3s.AgentToken = file.Token, file.AgentToken
}
