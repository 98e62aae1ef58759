package k3s

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// config is what a node's files amount to. Nodes are compared by it and not by their bytes,
// so that a host that some other tool set up is in sync if its settings are.
type config struct {
	server bool
	binary string
	// settings leave out the tokens and the enrollment.
	settings k3sconf.Settings
	// given is the settings as the files spell them.
	given k3sconf.Settings
	// enrollment holds "server" and "cluster-init".
	enrollment k3sconf.Settings
	// args is what K3s would publish as its arguments if it started now.
	args              k3sconf.Settings
	token, agentToken string
	tokenFiles        []string
	// pinsCA is true if a token has the form K10..., which names a certificate authority.
	pinsCA bool
	// registries is all of registries.yaml, and pulls what K3s makes of it. K3s exits unless pullsWhole.
	registries map[string]any
	pulls      clusters.Registries
	pullsWhole bool
	kubelet    map[string]any
	proxy      map[string]string
	// unitEdited is true for a unit that bears our header, and is no longer our text.
	unitEdited bool
	// broken names the files that cannot be parsed.
	broken []string
}

var (
	enrollmentKeys = []string{"server", "cluster-init"}
	tokenKeys      = []string{"token", "token-file", "agent-token", "agent-token-file"}
	proxyNames     = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}
)

// envFlags maps the variables that K3s takes for flags.
var envFlags = map[string]string{
	"K3S_AGENT_TOKEN": "agent-token", "K3S_AGENT_TOKEN_FILE": "agent-token-file",
	"K3S_CLUSTER_INIT": "cluster-init", "K3S_DATA_DIR": "data-dir", "K3S_DEBUG": "debug",
	"K3S_DATASTORE_CAFILE": "datastore-cafile", "K3S_DATASTORE_CERTFILE": "datastore-certfile",
	"K3S_DATASTORE_ENDPOINT": "datastore-endpoint", "K3S_DATASTORE_KEYFILE": "datastore-keyfile",
	"K3S_KUBECONFIG_GROUP": "write-kubeconfig-group", "K3S_KUBECONFIG_MODE": "write-kubeconfig-mode",
	"K3S_KUBECONFIG_OUTPUT": "write-kubeconfig", "K3S_LB_SERVER_PORT": "lb-server-port",
	"K3S_NODE_NAME": "node-name", "K3S_RESOLV_CONF": "resolv-conf", "K3S_SELINUX": "selinux",
	"K3S_TOKEN": "token", "K3S_TOKEN_FILE": "token-file", "K3S_URL": "server",
	"K3S_VPN_AUTH": "vpn-auth", "K3S_VPN_AUTH_FILE": "vpn-auth-file",
}

// inDir lists the files of a folder that have one of the endings, in the order they are read.
func inDir(files host.Files, dir string, endings ...string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool {
		return path.Dir(name)+"/" != dir || !slices.Contains(endings, strings.ToLower(path.Ext(name)))
	})
}

func configDropIns(files host.Files) []string {
	return inDir(files, k3sconf.DropInDir, ".yaml", ".yml")
}

func serviceOf(files host.Files, unit k3sconf.Unit) k3sconf.Service {
	texts := [][]byte{files[unit.File()]}
	for _, name := range inDir(files, unit.DropInDir(), ".conf") {
		texts = append(texts, files[name])
	}
	service := k3sconf.ParseService(texts...)
	for _, name := range unit.EnvFiles() {
		maps.Copy(service.Env, k3sconf.ParseEnv(files[name]))
	}
	return service
}

// parseConfig merges the files as systemd and K3s do: the environment, config.yaml, its
// drop-ins, and last the unit's flags.
func parseConfig(files host.Files, unit k3sconf.Unit) config {
	service := serviceOf(files, unit)
	c := config{args: k3sconf.Settings{}, enrollment: k3sconf.Settings{}, proxy: map[string]string{}}
	if len(service.Command) > 1 {
		c.binary, c.server = service.Command[0], service.Command[1] == "server"
	}
	text := files[unit.File()]
	if own := k3sconf.ParseService(text).Command; k3sconf.Ours(text) {
		c.unitEdited = len(own) == 0 || string(text) != string(unit.Text(own[0], c.server))
	}

	settings := k3sconf.Settings{}
	for _, name := range append([]string{k3sconf.ConfigFile}, configDropIns(files)...) {
		if err := c.args.Merge(files[name]); err != nil {
			c.broken = append(c.broken, name)
		} else if name != k3sconf.EnrollmentFile {
			_ = settings.Merge(files[name])
		}
	}
	c.args.MergeArgs(service.Command)
	settings.MergeArgs(service.Command)
	for variable, value := range service.Env {
		if name := envFlags[variable]; name != "" && settings[name] == nil {
			settings[name] = []string{value}
		}
	}
	for _, name := range proxyNames {
		if value := cmp.Or(service.Env[name], service.Env[strings.ToLower(name)]); value != "" {
			c.proxy[name] = value
		}
	}
	c.takeSettings(files, settings)
	c.registries = c.parseYAML(files, k3sconf.RegistriesFile)
	c.pulls, c.pullsWhole = k3sconf.ParseRegistries(files[k3sconf.RegistriesFile])
	c.kubelet = c.parseYAML(files, k3sconf.KubeletFile(settings.DataDir()))
	delete(c.kubelet, "apiVersion")
	delete(c.kubelet, "kind")
	return c
}

// takeSettings sets apart the tokens and the enrollment, which many spellings mean the same.
func (c *config) takeSettings(files host.Files, settings k3sconf.Settings) {
	token := func(name string) string {
		text := settings.Get(name)
		if file := settings.Get(name + "-file"); file != "" {
			c.tokenFiles, text = append(c.tokenFiles, file), string(files[file])
		}
		c.pinsCA = c.pinsCA || k3sconf.Password(text) != strings.TrimSpace(text)
		return k3sconf.Password(text)
	}
	c.token, c.agentToken = token("token"), token("agent-token")
	for _, name := range enrollmentKeys {
		if value := cmp.Or(c.args.Get(name), settings.Get(name)); value != "" {
			c.enrollment[name] = []string{value}
		}
	}
	c.given, c.settings = settings, settings.Normal()
	for _, name := range slices.Concat(tokenKeys, enrollmentKeys) {
		delete(c.settings, name)
	}
}

// parseYAML uses the reader that K3s and the kubelet use, so that a file means here what it means there.
func (c *config) parseYAML(files host.Files, name string) (tree map[string]any) {
	if yaml.Unmarshal(files[name], &tree) != nil {
		c.broken = append(c.broken, name)
	}
	return tree
}

// digest covers the config and a version. It depends on no spec, so it also shows drift.
func (c config) digest(version string) string {
	parts := []string{version, c.token, c.agentToken, fmt.Sprint(c.server, c.unitEdited, c.broken)}
	for _, tree := range []any{c.settings, c.registries, c.kubelet, c.proxy} {
		// These trees came from JSON or hold only strings.
		text, _ := json.Marshal(tree)
		parts = append(parts, string(text))
	}
	return plan.Digest(parts...)
}

// startsK3s reports whether the unit runs K3s by its full path, or is ours and was broken by hand.
func (c config) startsK3s() bool {
	if !path.IsAbs(c.binary) {
		return c.unitEdited
	}
	return path.Base(c.binary) == "k3s"
}

func (c config) kubeconfig() string {
	if !c.server {
		return ""
	}
	return cmp.Or(c.settings.Get("write-kubeconfig"), k3sconf.Kubeconfig)
}

func (c config) apiPort() string {
	return cmp.Or(c.settings.Get("https-listen-port"), k3sconf.Default("https-listen-port"))
}

// readable is false if nothing is known of what config.yaml says.
func (c config) readable() bool { return !slices.Contains(c.broken, k3sconf.ConfigFile) }

// readsRegistries is false if K3s is sent to another file than registries.yaml.
func (c config) readsRegistries() bool {
	return cmp.Or(c.settings.Get("private-registry"), k3sconf.RegistriesFile) == k3sconf.RegistriesFile
}

func (c config) externalDatastore() bool {
	return c.settings.Get("datastore-endpoint") != ""
}

// comparableArgs keeps the flags that the k3s.io/node-args annotation shows faithfully.
func comparableArgs(args k3sconf.Settings) k3sconf.Settings {
	kept := args.Normal()
	maps.DeleteFunc(kept, func(name string, _ []string) bool {
		flag, known := k3sconf.Lookup(name)
		return !known || flag.Secret || slices.Contains(enrollmentKeys, name)
	})
	return kept
}
