package talos

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// config is a machine config. It is read as plain YAML, since a node may run a newer Talos
// than machinery knows. A setting that Talos 1.14 has moved is read and written by its path in the main document,
// whichever form the config has.
type config struct {
	parsed    *confdiff.Config
	digest    string
	documents talosdoc.Config
	legacy    func() talosdoc.Config
}

func parseConfig(raw []byte) (*config, error) { return configOf(confdiff.Parse(raw)) }

func configOf(parsed *confdiff.Config, err error) (*config, error) {
	if err != nil {
		return nil, err
	}
	return configFrom(parsed), nil
}

func configFrom(parsed *confdiff.Config) *config {
	documents := parsed.Documents()
	return &config{
		parsed: parsed, digest: parsed.Digest(), documents: documents, legacy: sync.OnceValue(documents.Legacy),
	}
}

func configWith(documents talosdoc.Config) (*config, error) {
	raw, err := documents.Encode()
	if err != nil {
		return nil, err
	}
	return parseConfig(raw)
}

func (c *config) wasReadFrom(raw []byte) bool { return c.parsed.WasReadFrom(raw) }

// send gives a node the config, in the mode that the request names.
func (c *config) send(ctx context.Context, to *client.Client, request *machineapi.ApplyConfigurationRequest) error {
	var err error
	if request.Data, err = c.parsed.Bytes(); err == nil {
		_, err = to.ApplyConfiguration(ctx, request)
	}
	return err
}

// networkPart returns c with the network and the firewall of to. That is to itself, if nothing else changes.
func (c *config) networkPart(to *config) (*config, error) {
	part, err := configOf(c.parsed.NetworkPart(to.parsed))
	if err == nil && part.digest == to.digest {
		return to, nil
	}
	return part, err
}

// with returns a copy in which each path has the given text, or nothing for "".
func (c *config) with(values map[talosdoc.Path]string) (*config, error) {
	changes := maps.Clone(values)
	// Removing what is not there would leave an empty block, which Talos tells from none.
	maps.DeleteFunc(changes, func(path talosdoc.Path, text string) bool { return c.text(path) == text })
	if len(changes) == 0 {
		return c, nil
	}
	return configOf(c.parsed.With(changes))
}

func (c *config) get(path talosdoc.Path) *yaml.Node { return c.holding(path).Get(path) }

func (c *config) text(path talosdoc.Path) string { return c.holding(path).Text(path) }

func (c *config) holding(path talosdoc.Path) talosdoc.Config {
	if kind, _ := path.Split(); kind == talosdoc.Main {
		return c.legacy()
	}
	return c.documents
}

// scalarsIn leaves out the empty ones, which Talos writes for many a field that is not set.
func scalarsIn(value *yaml.Node) (texts []string) {
	yamlnode.Walk(value, func(_ string, n *yaml.Node) {
		if yamlnode.IsScalar(n) && talosdoc.Given(n) != nil {
			texts = append(texts, n.Value)
		}
	})
	return texts
}

func (c *config) hasKind(kind string) bool { return c.documents.Has(kind) }

func (c *config) role() clusters.Role {
	if c.documents.IsControlPlane() {
		return clusters.ControlPlane
	}
	return clusters.Worker
}

// kubernetesVersion is that of a control plane's API server, or of a worker's kubelet. It is "" if the image is left
// to Talos.
func (c *config) kubernetesVersion() string {
	image := talosdoc.Path("machine.kubelet.image")
	if c.documents.IsControlPlane() {
		image = "cluster.apiServer.image"
	}
	return installer.Parse(c.text(image)).Version
}

// nodename is the name that a static hostname gives the Node, or "".
func (c *config) nodename() string { return shortName(c.text(talosdoc.Hostname)) }

func shortName(hostname string) string {
	short, _, _ := strings.Cut(strings.ToLower(hostname), ".")
	return short
}

const legacyLinks talosdoc.Path = "machine.network.interfaces"

// assigns reports whether the config gives a link this address statically.
func (c *config) assigns(host string) bool {
	address := parseAddresses(host)
	return len(address) > 0 && slices.Contains(c.staticAddresses(), address[0])
}

// hardwareLinks names the links that the config uses and does not create itself.
func (c *config) hardwareLinks() []string {
	used := yamlnode.Texts(yamlnode.List(c.documents.Holding(talosdoc.UsedLink)...))
	created := yamlnode.Texts(yamlnode.List(c.documents.Holding(talosdoc.NewLink)...))
	creating := c.documents.Holding(talosdoc.NewLinkSettings)
	for _, link := range yamlnode.Items(c.get(legacyLinks)) {
		if slices.ContainsFunc(link.Content, func(value *yaml.Node) bool { return slices.Contains(creating, value) }) {
			created = append(created, yamlnode.Text(link, "interface"))
		}
	}
	slices.Sort(used)
	return slices.DeleteFunc(slices.Compact(used), func(name string) bool {
		return name == "" || slices.ContainsFunc(created, func(made string) bool { return comesFrom(name, made) })
	})
}

// comesFrom reports whether a link is one that the config makes, or a VLAN on it.
func comesFrom(name, made string) bool {
	// An alias such as net%d stands for net0, net1 and so on.
	prefix, numbered := strings.CutSuffix(made, "%d")
	return name == made || strings.HasPrefix(name, made+".") || numbered && strings.HasPrefix(name, prefix)
}
