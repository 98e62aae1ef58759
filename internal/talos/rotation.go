package talos

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// rotation is the secrets that nodes are to have, and those that they may still have. Each is spelt as in a config's
// main document. What is left to do on a node follows from these and its config alone.
type rotation struct {
	talosCA, kubernetesCA       authority
	trustdToken, bootstrapToken succession
}

// succession is one secret of the spec, and its predecessors.
type succession struct {
	name     string
	current  string
	previous []string
}

func (s succession) replaces(value string) bool { return slices.Contains(s.previous, value) }

func (s succession) knows(value string) bool { return value == s.current || s.replaces(value) }

// authority is the succession of a CA's certificate.
type authority struct {
	succession
	path talosdoc.Path
	key  string
	// kept are the previous ones that the spec's own acceptedCAs name, on any node.
	kept []string
}

func (a authority) on(c *config) talosdoc.Authority { return c.legacy().Authority(a.path) }

// isThrough reports whether a config has the spec's CA, and none that it replaces.
func (a authority) isThrough(c *config) bool { return a.isAloneIn(a.on(c)) }

func (a authority) isAloneIn(held talosdoc.Authority) bool {
	return held.Certificate == a.current && !slices.ContainsFunc(held.Accepted, a.replaces)
}

// previousSecrets maps the path of each secret in a config to its predecessors.
type previousSecrets map[talosdoc.Path][]string

// bundlePlaces are the keys of each secret in a bundle.
var bundlePlaces = map[talosdoc.Path][]string{
	talosdoc.TalosCA: {"certs", "os", "crt"}, talosdoc.KubernetesCA: {"certs", "k8s", "crt"},
	talosdoc.TrustdToken: {"trustdinfo", "token"}, talosdoc.BootstrapToken: {"secrets", "bootstraptoken"},
}

func previousOf(c *clusters.Cluster) previousSecrets {
	all := previousSecrets{}
	for _, p := range c.Talos.Previous {
		for path, value := range map[talosdoc.Path]string{
			talosdoc.TalosCA: spelt(p.TalosCA.Certificate), talosdoc.KubernetesCA: spelt(p.KubernetesCA.Certificate),
			talosdoc.TrustdToken: p.TrustdToken, talosdoc.BootstrapToken: p.BootstrapToken,
		} {
			if value != "" {
				all[path] = append(all[path], value)
			}
		}
	}
	return all
}

func spelt(certificate []byte) string { return base64.StdEncoding.EncodeToString(certificate) }

// assumePrevious is previousOf for nodes that an earlier revision has left. Ciphertext is bound to its path, so nothing
// shows that a value under "previous" is that revision's: an entry that is new is taken to be.
func assumePrevious(base, head *clusters.Cluster) previousSecrets {
	now := previousOf(head)
	if base == nil || !base.Placeholders && !head.Placeholders {
		return now
	}
	before, assumed := previousOf(base), previousSecrets{}
	old, wanted := bundleOf(base), bundleOf(head)
	// In a file that was encrypted anew all ciphertext differs, and only the number of entries tells.
	comparable := yamlnode.Text(old, "certs", "etcd", "key") == yamlnode.Text(wanted, "certs", "etcd", "key")
	for path, values := range now {
		if comparable && !slices.Contains(before[path], values[0]) || len(values) > len(before[path]) {
			assumed[path] = []string{yamlnode.Text(old, bundlePlaces[path]...)}
		}
	}
	return assumed
}

func bundleOf(c *clusters.Cluster) *yaml.Node {
	// Rendering has read it already.
	documents, _ := yamlnode.Read(c.Talos.Secrets)
	return append(documents, nil)[0]
}

func (d *Driver) rotationFrom(previous previousSecrets) rotation {
	bundle := bundleOf(d.cluster)
	token := func(name string, path talosdoc.Path) succession {
		current := yamlnode.Text(bundle, bundlePlaces[path]...)
		// Talos never updates a bootstrap token's Secret, so one with the same ID replaces nothing.
		same := func(old string) bool { return tokenID(old) == tokenID(current) }
		return succession{name: name, current: current, previous: slices.DeleteFunc(previous[path], same)}
	}
	ca := func(name string, path talosdoc.Path) authority {
		pair := yamlnode.Lookup(bundle, bundlePlaces[path][:2]...)
		a := authority{path: path, key: respelt(yamlnode.Text(pair, "key"))}
		a.name, a.current = name, respelt(yamlnode.Text(pair, "crt"))
		a.previous = slices.DeleteFunc(previous[path], func(old string) bool { return old == a.current })
		for _, old := range a.previous {
			if slices.ContainsFunc(d.nodes, func(n *node) bool { return a.on(n.rendered).Trusts(old) }) {
				a.kept = append(a.kept, old)
			}
		}
		return a
	}
	return rotation{
		talosCA: ca("Talos CA", talosdoc.TalosCA), kubernetesCA: ca("Kubernetes CA", talosdoc.KubernetesCA),
		trustdToken:    token("machine token", talosdoc.TrustdToken),
		bootstrapToken: token("bootstrap token", talosdoc.BootstrapToken),
	}
}

// respelt drops the line breaks that base64 may have in a bundle, and never has in a config.
func respelt(text string) string { return strings.Join(strings.Fields(text), "") }

// pem returns the spec's certificate. Offline it is a placeholder.
func (a authority) pem() string {
	text, _ := base64.StdEncoding.DecodeString(a.current)
	return string(bytes.TrimSpace(text))
}

func tokenID(token string) string {
	id, _, _ := strings.Cut(token, ".")
	return id
}
