package live

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/adopt"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// K3sOptions say which K3s cluster to import.
type K3sOptions struct {
	// Folder names the cluster's folder; the default is "k3s".
	Folder string
	// Hosts are [USER@]HOST[:PORT], with a server among them. All hosts have the same user.
	Hosts []string
	// HostKey is trusted besides those in known_hosts.
	HostKey string
	// Jump is the [USER@]HOST[:PORT] of a host on the way, or empty.
	Jump string
	// KeepReferences is as in [importer.Draft].
	KeepReferences bool
}

// K3s reads a K3s cluster over SSH, and returns a spec with the settings that its nodes have.
func K3s(ctx context.Context, options K3sOptions) (*importer.Draft, error) {
	login := clusters.SSH{HostKey: options.HostKey}
	var addresses []string
	for _, target := range options.Hosts {
		user, address := splitUser(target)
		if login.User = cmp.Or(login.User, user); user != "" && user != login.User {
			return nil, errors.New("--ssh names two users, and all hosts are read as one")
		}
		addresses = append(addresses, address)
	}
	if options.Jump != "" {
		login.Jump = new(clusters.Jump)
		login.Jump.User, login.Jump.Address = splitUser(options.Jump)
	}
	found, err := k3s.Discover(ctx, addresses, login, host.FromEnvironment())
	if err != nil {
		return nil, err
	}
	d := importer.New(cmp.Or(options.Folder, "k3s"), source)
	d.KeepReferences = options.KeepReferences
	return d, adoptK3s(d, found, login)
}

func splitUser(target string) (user, address string) {
	at := strings.LastIndex(target, "@")
	return target[:max(at, 0)], target[at+1:]
}

// fields collects values as YAML, leaving out the empty ones.
type fields struct {
	node *yamlnode.Node
	err  *error
}

func (f fields) set(path string, value any) {
	n := new(yamlnode.Node)
	*f.err = cmp.Or(*f.err, n.Encode(value))
	if !yamlnode.IsNull(n) && (n.Value != "" || len(n.Content) > 0) {
		yamlnode.Set(f.node, n, strings.Split(path, ".")...)
	}
}

func adoptK3s(d *importer.Draft, found *k3s.Found, login clusters.SSH) (err error) {
	d.Notes = found.Notes
	spec := fields{d.Spec, &err}
	if found.EmbeddedEtcd {
		spec.set("k3s.embeddedEtcd", true)
	}
	spec.set("kubernetes.endpoint", found.Endpoint)
	spec.set("kubernetes.certSANs", found.CertSANs)
	if strings.Join(found.PodCIDRs, ",") != k3sconf.Default("cluster-cidr") {
		spec.set("kubernetes.podCIDRs", found.PodCIDRs)
	}
	if strings.Join(found.ServiceCIDRs, ",") != k3sconf.Default("service-cidr") {
		spec.set("kubernetes.serviceCIDRs", found.ServiceCIDRs)
	}
	if found.DNSDomain != k3sconf.Default("cluster-domain") {
		spec.set("kubernetes.dnsDomain", found.DNSDomain)
	}
	spec.set("mirrors", found.Mirrors)
	spec.set("registries", found.Registries)
	hideLogins(d)
	if proxy := found.Proxy; proxy != nil {
		for _, url := range [][2]string{{"http", proxy.HTTP}, {"https", proxy.HTTPS}} {
			spec.set("proxy."+url[0], url[1])
			if redact.URLs(url[1]) != url[1] || strings.Contains(url[1], "@") {
				d.Vars.Hide("proxy", url[0], url[1])
			}
		}
		spec.set("proxy.noProxy", proxy.NoProxy)
	}
	var versions []string
	for _, n := range found.Nodes {
		addHost(d, n, login, &err)
		versions = append(versions, cmp.Or(n.Version, found.Version))
	}

	tokens := fields{yamlnode.Map(), &err}
	tokens.set("token", found.Token)
	tokens.set("agentToken", found.AgentToken)
	if err := cmp.Or(err, adopt.Secrets(d, "k3s", tokens.node)); err != nil {
		return err
	}
	return d.SetVersions("k3s", versions, func() error {
		// A value that loads and does not render is written all the same, with a note.
		if loaded, _, err := d.Try(); loaded == nil {
			return err
		}
		return nil
	})
}

// tokenLength is that from which a user's name may be a token, which some registries take in its place.
const tokenLength = 20

func hideLogins(d *importer.Draft) {
	// A password such as "docker" or "password" is not given away by a key that happens to hold it.
	d.Vars.Public = append(d.Vars.Public, yamlnode.Keys(yamlnode.Get(d.Spec, "registries", "mirrors"))...)
	for registry, config := range yamlnode.Fields(yamlnode.Get(d.Spec, "registries", "configs")) {
		for key, value := range yamlnode.Fields(yamlnode.Get(config, "auth")) {
			name := "registry_" + registry.Value + "_" + key.Value
			if d.Vars.Public = append(d.Vars.Public, name); key.Value != "username" || len(value.Value) >= tokenLength {
				d.Vars.Hide(name, key.Value, value.Value)
			}
		}
	}
}

func addHost(d *importer.Draft, n k3s.FoundNode, login clusters.SSH, err *error) {
	settings := fields{yamlnode.Map(), err}
	settings.set("ssh.user", login.User)
	settings.set("ssh.hostKey", n.HostKey)
	if login.Jump != nil {
		settings.set("ssh.jump.address", login.Jump.Address)
		settings.set("ssh.jump.user", login.Jump.User)
	}
	settings.set("kubelet.extraArgs", n.KubeletArgs)
	settings.set("kubelet.extraConfig", n.KubeletConfig)
	settings.set("labels", n.Labels)
	settings.set("taints", n.Taints)
	settings.set("k3sConfig", n.K3sConfig)
	d.Nodes = append(d.Nodes, &importer.Node{
		Name: yamlnode.String(n.Name), Address: yamlnode.String(n.Address), Role: n.Role, Settings: settings.node,
	})
	d.Vars.Public = append(d.Vars.Public, n.Name, n.Address)

	hide := func(key string, value *yamlnode.Node) {
		// Of a list of arguments, only some are secret.
		looksSecret := redact.Likely(value.Value) || redact.URLs(value.Value) != value.Value
		secretKey := slices.Contains(n.SecretKeys, key) && !strings.HasSuffix(key, "-arg")
		if yamlnode.IsScalar(value) && (looksSecret || secretKey) {
			d.Vars.Hide(key, key, value.Value)
		}
	}
	yamlnode.Walk(yamlnode.Get(settings.node, "k3sConfig"), hide)
	yamlnode.Walk(yamlnode.Get(settings.node, "kubelet"), hide)
	headers := yamlnode.Get(settings.node, "kubelet", "extraConfig", "staticPodURLHeader")
	yamlnode.Walk(headers, func(key string, value *yamlnode.Node) {
		if yamlnode.IsScalar(value) {
			d.Vars.Hide(key, key, value.Value)
		}
	})
}
