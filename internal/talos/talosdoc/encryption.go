package talosdoc

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	secretboxKey Path = "cluster.secretboxEncryptionSecret"
	aescbcKey    Path = "cluster.aescbcEncryptionSecret"
)

// Plain is the provider that reads and writes without encryption.
const Plain = "identity"

// StorageKey is one way in which the API server reads what it has stored. The provider and the name are part of each
// stored value, so the same secret under another name reads nothing.
type StorageKey struct {
	Resource, Provider string
	// Name and Secret are empty for [Plain]. A KMS has only a name.
	Name, Secret string
}

// StorageKeys returns them in the API server's order, from either form. The first for a resource also writes.
func (c Config) StorageKeys() (keys []StorageKey) {
	settings := c.Get(EncryptionKind + ".config")
	if settings == nil {
		settings = oldEncryption(c.Get(secretboxKey), c.Get(aescbcKey))
	}
	for _, entry := range yamlnode.Items(settings, "resources") {
		for _, resource := range yamlnode.Texts(entry, "resources") {
			// The core group has no name, so only its wildcard needs the dot.
			if resource != "*." {
				resource = strings.TrimSuffix(resource, ".")
			}
			for _, provider := range yamlnode.Items(entry, "providers") {
				for kind, own := range yamlnode.Fields(provider) {
					listed := yamlnode.Items(own, "keys")
					if listed == nil {
						listed = append(listed, own)
					}
					for _, key := range listed {
						keys = append(keys, StorageKey{
							resource, kind.Value, yamlnode.Text(key, "name"), yamlnode.Text(key, "secret"),
						})
					}
				}
			}
		}
	}
	return keys
}

// oldEncryption returns what a node makes of the two old fields, or nil without any.
func oldEncryption(secretbox, aescbc *yaml.Node) *yaml.Node {
	var providers []*yaml.Node
	add := func(provider, name string, secret *yaml.Node) {
		if yamlnode.Text(secret) != "" {
			key := yamlnode.At(yamlnode.String(name), "name")
			yamlnode.Put(key, "secret", secret)
			providers = append(providers, yamlnode.At(yamlnode.List(key), provider, "keys"))
		}
	}
	add("secretbox", "key2", secretbox)
	add("aescbc", "key1", aescbc)
	if providers == nil {
		return nil
	}
	entry := yamlnode.At(yamlnode.List(append(providers, yamlnode.At(yamlnode.Map(), Plain))...), "providers")
	yamlnode.Put(entry, "resources", yamlnode.List(yamlnode.String("secrets")))
	return yamlnode.At(yamlnode.List(entry), "resources")
}
