package machineconfig

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/kubevip"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// k3sRenderer renders one K3s cluster, and gathers its mistakes.
type k3sRenderer struct {
	cluster *clusters.Cluster
	// version is the release of the node that is being rendered.
	version  version.Version
	problems clusters.Problems
	warnings clusters.Problems
	// reserved is true once a node has a key that no k3sConfig may set, whatever its value.
	reserved bool

	// registries is the content of every node's registries.yaml, and registriesText that file, or nil.
	registries     clusters.Registries
	registriesText []byte
	// nodeIPs maps each node-ip of the spec to the first node that has it.
	nodeIPs map[netip.Addr]string
}

// k3sKeys is the content of a config.yaml: strings, integers, booleans and lists of strings.
type k3sKeys map[string]any

func renderK3s(c *clusters.Cluster, finished bool) (*Rendered, error) {
	kubeVIP, err := kubevip.Manifest(c)
	if err != nil {
		return nil, clusters.Problems{{Position: c.Position("vip.address"), Message: err.Error()}}
	}
	r := &k3sRenderer{cluster: c, nodeIPs: map[netip.Addr]string{}}
	if r.registriesText, err = r.registriesFile(); err != nil {
		return nil, clusters.Problems{{Position: c.Position("registries"), Message: err.Error()}}
	}
	r.checkToken()
	rendered := &Rendered{}
	configs := make([]k3sKeys, len(c.Nodes))
	for i, node := range c.Nodes {
		if r.version, err = version.Parse(c.VersionOf(node)); err != nil {
			return nil, clusters.Problems{{Position: c.Position("k3s.version"), Message: err.Error()}}
		}
		configs[i] = r.config(node)
		files, err := r.files(node, configs[i])
		if err != nil {
			return nil, clusters.Problems{{Position: c.Position("nodes." + node.Name), Message: err.Error()}}
		}
		if node.Role == clusters.ControlPlane && kubeVIP != nil {
			// It has no path: it is applied through the API, where no stale copy can undo it.
			files = append(files, File{Name: node.Name + "/kube-vip.yaml", Mode: 0o600, Content: kubeVIP})
		}
		rendered.Nodes = append(rendered.Nodes, NodeConfig{Node: node.Name, Files: files})
	}
	r.checkAgreement(configs)
	if len(r.problems) > 0 && (finished || r.reserved) {
		return nil, r.problems
	}
	rendered.Warnings = append(r.warnings, k3sEndpointWarnings(c)...)
	return rendered, nil
}

// config is the node's k3sConfig, with what the spec's typed fields add.
func (r *k3sRenderer) config(node clusters.Node) k3sKeys {
	keys := r.checkedConfig(node)
	r.checkAddresses(node, keys)
	r.checkRegistryKeys(node, keys)
	keys["token-file"] = k3sconf.TokenFile
	if _, named := keys["node-name"]; !named {
		keys["node-name"] = node.Name
	}
	for _, name := range slices.Sorted(maps.Keys(node.Kubelet.ExtraArgs)) {
		keys.add("kubelet-arg", strings.TrimLeft(name, "-")+"="+node.Kubelet.ExtraArgs[name])
	}
	r.checkKubeletArguments(node, keys)
	if node.Role == clusters.ControlPlane {
		r.checkDatastore(node, keys)
		r.addServerKeys(node, keys)
		r.addAddOnKeys(node, keys)
	}
	return keys
}

func (r *k3sRenderer) addServerKeys(node clusters.Node, keys k3sKeys) {
	c := r.cluster
	if c.K3s.AgentToken != "" {
		keys["agent-token-file"] = k3sconf.AgentTokenFile
	}
	for name, value := range map[string]string{
		"cluster-cidr":   strings.Join(c.Kubernetes.PodCIDRs, ","),
		"service-cidr":   strings.Join(c.Kubernetes.ServiceCIDRs, ","),
		"cluster-domain": c.Kubernetes.DNSDomain,
	} {
		if value != "" {
			keys[name] = value
		}
	}
	if endpoint, err := url.Parse(c.Kubernetes.Endpoint); err == nil && endpoint.Hostname() != "" {
		keys.add("tls-san", endpoint.Hostname())
	}
	keys.add("tls-san", c.Kubernetes.CertSANs...)
	if notAnIP(node.Host()) {
		// K3s knows its own addresses, but not the DNS name that we reach its API by.
		keys.add("tls-san", node.Host())
	}
	if c.VIP != nil {
		keys.add("tls-san", c.VIP.Address)
		r.pinAddress(node, keys)
	}
}

func (r *k3sRenderer) addAddOnKeys(node clusters.Node, keys k3sKeys) {
	c := r.cluster
	if c.Cilium != nil {
		needed := k3sKeys{"flannel-backend": "none", "disable-network-policy": true}
		if k3sconf.Text(c.Cilium.Values["kubeProxyReplacement"]) != "false" {
			needed["disable-kube-proxy"] = true
		}
		for _, name := range slices.Sorted(maps.Keys(needed)) {
			if given, set := keys[name]; set && given != needed[name] {
				r.fail(k3sKeyPath(node, name), fmt.Sprintf("cilium needs %s: %v", name, needed[name]),
					"remove the key: cilium sets it")
			}
			keys[name] = needed[name]
		}
	}
	if c.GatewayAPI != nil {
		// These packaged charts install Gateway API CRDs of their own.
		keys.add("disable", "traefik")
		if r.version.Minor >= 37 {
			keys.add("disable", "gateway-api-crd")
		}
	}
}

// add appends the items that a list lacks.
func (k k3sKeys) add(name string, items ...string) {
	for _, item := range items {
		if list, _ := k[name].([]string); !slices.Contains(list, item) {
			k[name] = append(list, item)
		}
	}
}

func (r *k3sRenderer) files(node clusters.Node, keys k3sKeys) (files []File, err error) {
	c := r.cluster
	add := func(at string, mode fs.FileMode, content []byte) {
		files = append(files, File{Name: path.Join(node.Name, path.Base(at)), Path: at, Mode: mode, Content: content})
	}
	addYAML := func(at string, value map[string]any) {
		text, failure := yaml.Marshal(value)
		err = cmp.Or(err, failure)
		add(at, 0o600, append([]byte(k3sconf.Header), text...))
	}

	addYAML(k3sconf.ConfigFile, keys)
	if r.registriesText != nil {
		add(k3sconf.RegistriesFile, 0o600, r.registriesText)
	}
	if len(node.Kubelet.ExtraConfig) > 0 {
		config := maps.Clone(node.Kubelet.ExtraConfig)
		config["apiVersion"], config["kind"] = "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"
		addYAML(k3sconf.KubeletFile(cmp.Or(k3sconf.Text(keys["data-dir"]), k3sconf.DataDir)), config)
	}
	serverToken, agentToken := c.K3s.Token, c.K3s.AgentToken
	if c.K3s.Authorities != nil {
		// A token of the form K10... names the authority that these replace.
		serverToken, agentToken = k3sconf.Password(serverToken), k3sconf.Password(agentToken)
	}
	unit, token := k3sconf.Agent, cmp.Or(agentToken, serverToken)
	if node.Role == clusters.ControlPlane {
		unit, token = k3sconf.Server, serverToken
		if agentToken != "" {
			add(k3sconf.AgentTokenFile, 0o600, []byte(agentToken+"\n"))
		}
	}
	add(k3sconf.TokenFile, 0o600, []byte(token+"\n"))
	add(unit.File(), 0o644, unit.Text(k3sconf.Binary, unit == k3sconf.Server))
	add(unit.EnvFile(), 0o600, k3sconf.FormatEnv(k3sProxyEnv(c.Proxy)))
	return files, err
}

func k3sProxyEnv(proxy *clusters.Proxy) map[string]string {
	if proxy == nil {
		return nil
	}
	env := map[string]string{
		"HTTP_PROXY":  proxy.HTTP,
		"HTTPS_PROXY": proxy.HTTPS,
		"NO_PROXY":    strings.Join(proxy.NoProxy, ","),
	}
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	return env
}
