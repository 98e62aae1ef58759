package talosnode

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// plainProvider stores a Secret as it is.
const plainProvider = "identity"

// encryptionConfig is the API server's. Talos checks none of its keys.
type encryptionConfig struct {
	Resources []struct {
		Resources []string
		Providers []map[string]struct {
			Keys  []struct{ Name, Secret string }
			Other map[string]any `yaml:",inline"`
		}
	}
	Other map[string]any `yaml:",inline"`
}

// providers returns the ways in which the API server reads a Secret, as "type:name:key". It writes in the first.
// A stored value starts with the type and the name, so the same key under another name does not read it.
func (c *machineConfig) providers() (all []string) {
	if c.newer.encryption == nil {
		if key := c.Cluster().SecretboxEncryptionSecret(); key != "" {
			all = append(all, "secretbox:key2:"+key)
		}
		if key := c.Cluster().AESCBCEncryptionSecret(); key != "" {
			all = append(all, "aescbc:key1:"+key)
		}
		return append(all, plainProvider)
	}
	coversSecrets := func(name string) bool { return name == "secrets" || name == "*." || name == "*.*" }
	for _, entry := range c.newer.encryption.Config.Resources {
		if !slices.ContainsFunc(entry.Resources, coversSecrets) {
			continue
		}
		for _, provider := range entry.Providers {
			for kind, settings := range provider {
				if kind == plainProvider {
					all = append(all, kind)
				}
				for _, key := range settings.Keys {
					all = append(all, kind+":"+key.Name+":"+key.Secret)
				}
			}
		}
	}
	if all == nil {
		return []string{plainProvider}
	}
	return all
}

// storedSecrets holds the providers with which the Secrets in etcd were written.
type storedSecrets struct {
	mu      sync.Mutex
	written map[string]bool
}

// open reports whether an API server can list the Secrets, as it must to get ready. It is then taken to write one.
func (s *storedSecrets) open(providers []string) bool {
	s.mu.Lock()
	unreadable := slices.ContainsFunc(slices.Collect(maps.Keys(s.written)), func(provider string) bool {
		return !slices.Contains(providers, provider)
	})
	s.mu.Unlock()
	if !unreadable {
		s.add(providers[0])
	}
	return !unreadable
}

func (s *storedSecrets) add(provider string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == nil {
		s.written = map[string]bool{}
	}
	s.written[provider] = true
}

func (s *storedSecrets) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written = nil
}

// StoreSecret says that the cluster holds a Secret from earlier days, written with this control plane's first
// provider of that type: "identity" for a plain one, or "aescbc".
func (n *Node) StoreSecret(providerType string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, provider := range append(n.stored.providers(), plainProvider) {
		if kind, _, _ := strings.Cut(provider, ":"); kind == providerType {
			n.site.secrets.add(provider)
			return nil
		}
	}
	return fmt.Errorf("%s has no %s provider", n.name, providerType)
}

// RewriteSecrets stores every Secret anew with this control plane's first provider, as one does to retire a key.
func (n *Node) RewriteSecrets() {
	n.change(func() {
		n.site.secrets.clear()
		n.site.secrets.add(n.stored.providers()[0])
	})
	n.site.Cluster.Notify()
}
