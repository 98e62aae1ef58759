package talosdoc

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// The secrets that can be rotated, by their paths in the main document.
const (
	TalosCA        Path = "machine.ca"
	KubernetesCA   Path = "cluster.ca"
	TrustdToken    Path = "machine.token"
	BootstrapToken Path = "cluster.token"
)

// Authority is the CA that a node issues from, and the further ones that it accepts. Each is in base64, as in the main
// document. A worker has no Key.
type Authority struct {
	Certificate, Key string
	Accepted         []string
}

// Trusts reports whether the node issues from a CA, or accepts it.
func (a Authority) Trusts(certificate string) bool {
	return a.Certificate == certificate || slices.Contains(a.Accepted, certificate)
}

func acceptedBeside(ca Path) Path { return ca[:len(ca)-len("ca")] + "acceptedCAs" }

// Authority reads the [TalosCA] or the [KubernetesCA], in whichever form the config has it.
func (c Config) Authority(ca Path) Authority {
	legacy := c.Legacy()
	a := Authority{Certificate: legacy.Text(ca + ".crt"), Key: legacy.Text(ca + ".key")}
	for _, item := range yamlnode.Items(legacy.Get(acceptedBeside(ca))) {
		a.Accepted = append(a.Accepted, yamlnode.Text(item, "crt"))
	}
	return a
}

// WithAuthority returns a copy that has another [TalosCA] or [KubernetesCA], in the form that the config has.
func (c Config) WithAuthority(ca Path, a Authority) Config {
	certificatePath, keyPath, acceptedPath := ca+".crt", ca+".key", acceptedBeside(ca)
	value := yamlnode.String
	item := func(certificate string) *yaml.Node { return yamlnode.At(value(certificate), "crt") }
	if ca == KubernetesCA && c.Has(CAKind) {
		certificatePath, keyPath = CAKind+".issuingCA.cert", CAKind+".issuingCA.key"
		acceptedPath = CAKind + ".acceptedCAs"
		value = func(text string) *yaml.Node { return unwrapped.toNew(yamlnode.String(text)) }
		if item = value; a.Key == "" {
			// A worker's document has only the list.
			a = Authority{Accepted: slices.Insert(slices.Clone(a.Accepted), 0, a.Certificate)}
		}
	}
	if a.Certificate != "" {
		c = c.With(certificatePath, value(a.Certificate))
	}
	if a.Key != "" {
		c = c.With(keyPath, value(a.Key))
	}
	if len(a.Accepted) == 0 {
		return c.With(acceptedPath, nil)
	}
	list := yamlnode.List()
	for _, certificate := range a.Accepted {
		list.Content = append(list.Content, item(certificate))
	}
	return c.With(acceptedPath, list)
}
