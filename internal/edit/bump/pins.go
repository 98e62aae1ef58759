package bump

import (
	"cmp"
	"regexp"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// pin is a version that a spec names.
type pin struct {
	name string
	// path is the field that holds the version.
	path string
	// node is the path of the node whose own release this is, or empty.
	node string
	// repository is the GitHub repository that releases it.
	repository string
	version    version.Version
	// patchFirst is true when a minor may only be left from its latest patch.
	patchFirst bool
	// fixed says why the pin cannot be moved.
	fixed string
}

var releaseURL = regexp.MustCompile(`^https://(?:` +
	`github\.com/([\w.-]+/[\w.-]+)/(?:releases/download|raw(?:/refs/tags)?)|` +
	`raw\.githubusercontent\.com/([\w.-]+/[\w.-]+)(?:/refs/tags)?)/(v?\d+\.\d+\.\d+)/`)

// pinsOf lists a cluster's pins. What must support a newer Kubernetes comes before it, and
// Gateway API before Cilium, as in a plan.
func pinsOf(c *clusters.Cluster) (pins []pin) {
	add := func(p pin, text string) {
		var err error
		if p.version, err = version.Parse(text); err == nil {
			pins = append(pins, p)
		}
	}
	if c.Talos != nil {
		pins = append(append(pins, distributionPin(c)), nodePins(c)...)
	}
	if c.GatewayAPI != nil {
		p := pin{name: "Gateway API", path: "gatewayAPI.version", repository: "kubernetes-sigs/gateway-api"}
		if c.GatewayAPI.URL != "" {
			p.fixed = "gatewayAPI.url names the bundle"
		}
		add(p, c.GatewayAPI.Version)
	}
	if c.Cilium != nil {
		if len(c.Settings("cilium.cliVersion")) > 0 {
			add(pin{name: "the cilium CLI", path: "cilium.cliVersion", repository: "cilium/cilium-cli"},
				c.Cilium.CLIVersion)
		}
		add(pin{name: "Cilium", path: "cilium.version", repository: "cilium/cilium", patchFirst: true},
			c.Cilium.Version)
	}
	if c.K3s != nil {
		pins = append(append(pins, distributionPin(c)), nodePins(c)...)
	} else {
		add(pin{name: "Kubernetes", path: "kubernetes.version", repository: "kubernetes/kubernetes"},
			c.Kubernetes.Version)
	}
	for _, m := range c.Manifests {
		match := releaseURL.FindStringSubmatch(m.URL)
		if match == nil {
			continue
		}
		p := pin{name: m.Name, path: "manifests." + m.Name + ".url", repository: match[1] + match[2]}
		if m.SHA256 != "" {
			p.fixed = "its sha256 is in the spec"
		}
		add(p, match[3])
	}
	return pins
}

// objection says what is wrong with a cluster's versions after a move, and was not before it.
func objection(before, after *clusters.Cluster) string {
	old := faults(before)
	for i, fault := range faults(after) {
		if fault != "" && old[i] == "" {
			return fault
		}
	}
	return leftBehind(before, after)
}

// faults has a place for each rule that loading does not check, which is empty if the rule holds.
func faults(c *clusters.Cluster) (found [3]string) {
	if c.Talos != nil {
		for _, release := range c.Versions() {
			if talos := version.MustParse(release); !version.TalosManaged(talos) {
				found[0] = "this gitopsctl does not manage Talos " + talos.MinorString()
			}
		}
	}
	if c.Cilium == nil {
		return found
	}
	chart := version.MustParse(c.Cilium.Version)
	for _, release := range c.KubernetesVersions() {
		found[1] = cmp.Or(found[1], cilium.Untested(chart, version.MustParse(release)))
	}
	values, _ := cilium.ValuesOf(c)
	if c.GatewayAPI != nil && values.UsesGateway() && !c.GatewayAPI.IgnoreCompatibility {
		bundle, _ := gateway.Named(c.GatewayAPI)
		found[2] = cilium.Clash(chart, bundle)
	}
	return found
}
