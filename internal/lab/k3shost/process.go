package k3shost

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	yaml "go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
)

// process is K3s as it started. It reads the host's files by its own code, and takes only the
// table of flags from the code under test.
type process struct {
	machine, invocation string
	version             string
	server, etcd        bool
	// flags are those of the files and the command line, and env those of the environment.
	flags             map[string][]string
	env               map[string]string
	token, agentToken string
	// digest covers every file that was read, but for the one that only tells a new node how to join.
	digest string
	// address is its first node IP, which etcd knows it by.
	address string
	// expires is the end of the certificates that it has loaded.
	expires time.Time
	credentials
}

var (
	execStart   = regexp.MustCompile(`(?m)^ExecStart=((?:.*\\\n)*.*)`)
	envLine     = regexp.MustCompile(`(?m)^(\w+)=["']?(.*?)["']?$`)
	versionLine = regexp.MustCompile(`k3s version (v\S+)`)
	envNames    = map[string]string{"token": "K3S_TOKEN", "server": "K3S_URL", "node-name": "K3S_NODE_NAME"}
)

func versionOf(binary []byte) string {
	if found := versionLine.FindSubmatch(binary); found != nil {
		return string(found[1])
	}
	return ""
}

func readProcess(disk Disk, unit string) (*process, error) {
	sum := sha256.New()
	read := func(name string) []byte {
		content, _ := disk.Read(name)
		if name != enrollmentFile {
			sum.Write(content)
		}
		return content
	}
	var command []string
	if found := execStart.FindSubmatch(read("/etc/systemd/system/" + unit)); found != nil {
		command = strings.Fields(strings.NewReplacer(`\`, "", "'", "").Replace(string(found[1])))
	}
	if len(command) < 2 {
		return nil, errors.New("the unit has no command")
	}
	binary, _ := disk.Read(command[0])
	p := &process{
		version: versionOf(binary), server: command[1] == "server", flags: map[string][]string{},
		env: map[string]string{},
	}
	if p.version == "" {
		return nil, fmt.Errorf("%s is not a K3s binary", command[0])
	}
	for _, line := range envLine.FindAllStringSubmatch(string(read("/etc/systemd/system/"+unit+".env")), -1) {
		p.env[line[1]] = line[2]
	}
	const config = "/etc/rancher/k3s/config.yaml"
	for _, name := range append([]string{config}, disk.List(config+".d")...) {
		if ending := path.Ext(name); ending == ".yaml" || ending == ".yml" {
			if err := p.addFile(read(name)); err != nil {
				return nil, fmt.Errorf("%s is not valid YAML", name)
			}
		}
	}
	p.addCommandLine(command[2:])
	p.token = strings.TrimSpace(cmp.Or(string(read(p.get("token-file"))), p.get("token")))
	p.agentToken = strings.TrimSpace(cmp.Or(string(read(p.get("agent-token-file"))), p.get("agent-token")))
	var registries struct {
		Mirrors map[string]struct{ Endpoint []string }
	}
	file := cmp.Or(p.get("private-registry"), "/etc/rancher/k3s/registries.yaml")
	if yaml.Unmarshal(read(file), &registries) != nil {
		return nil, fmt.Errorf("%s cannot be read", file)
	}
	read(p.data("agent/etc/kubelet.conf.d/50-gitopsctl.conf"))
	p.digest = fmt.Sprintf("%x", sum.Sum(nil))
	return p, nil
}

func (p *process) addFile(content []byte) error {
	var entries yaml.MapSlice
	if err := yaml.Unmarshal(content, &entries); err != nil {
		return err
	}
	for _, entry := range entries {
		name, appends := strings.CutSuffix(fmt.Sprint(entry.Key), "+")
		items, isList := entry.Value.([]any)
		if !isList {
			items = []any{entry.Value}
		}
		if !appends {
			p.flags[name] = nil
		}
		for _, item := range items {
			p.flags[name] = append(p.flags[name], fmt.Sprint(item))
		}
	}
	return nil
}

func (p *process) addCommandLine(words []string) {
	for i, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		name, value, joined := strings.Cut(flag, "=")
		if !joined {
			value = "true"
			if i+1 < len(words) && !strings.HasPrefix(words[i+1], "--") {
				value = words[i+1]
			}
		}
		if isFlag {
			p.flags[name] = append(p.flags[name], value)
		}
	}
}

func (p *process) get(name string) string {
	if values := p.flags[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return p.env[envNames[name]]
}

func (p *process) data(name string) string {
	return path.Join(cmp.Or(p.get("data-dir"), "/var/lib/rancher/k3s"), name)
}

func (p *process) nodeName() string { return cmp.Or(p.get("node-name"), p.machine) }

// supervisorPort is where K3s itself answers, to new nodes and to its own commands.
func (p *process) supervisorPort() string {
	return cmp.Or(p.get("supervisor-port"), p.get("https-listen-port"), "6443")
}

// check fails where K3s would exit.
func (p *process) check() error {
	for name, values := range p.flags {
		if flag, _ := k3sconf.Lookup(name); !p.server && !flag.Agent {
			return fmt.Errorf("flag provided but not defined: -%s", name)
		}
		if err := exitOn(name, values); err != nil {
			return err
		}
	}
	return nil
}

// critical is what K3s compares when a server joins.
func (p *process) critical() string {
	return fmt.Sprint(cmp.Or(p.get("cluster-cidr"), "10.42.0.0/16"), cmp.Or(p.get("service-cidr"), "10.43.0.0/16"),
		cmp.Or(p.get("flannel-backend"), "vxlan"), p.get("disable-network-policy") == "true",
		slices.Contains(p.flags["disable"], "servicelb"))
}

// args is the k3s.io/node-args annotation.
func (p *process) args() []string {
	args := []string{"agent"}
	if p.server {
		args[0] = "server"
	}
	for _, name := range slices.Sorted(maps.Keys(p.flags)) {
		for _, value := range p.flags[name] {
			if flag, _ := k3sconf.Lookup(name); flag.Secret {
				value = "********"
			}
			args = append(args, "--"+name, value)
		}
	}
	return args
}

func (p *process) labels() map[string]string {
	labels := map[string]string{"node.kubernetes.io/instance-type": "k3s"}
	for _, label := range p.flags["node-label"] {
		key, value, _ := strings.Cut(label, "=")
		labels[key] = value
	}
	if p.server {
		labels["node-role.kubernetes.io/control-plane"] = "true"
	}
	if p.etcd {
		labels["node-role.kubernetes.io/etcd"] = "true"
	}
	return labels
}

func (p *process) taints() (taints []corev1.Taint) {
	for _, text := range p.flags["node-taint"] {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return taints
}

// password is the end of a token in its secure form, and all of one in its short form.
func password(token string) string {
	if strings.HasPrefix(token, "K10") {
		return token[strings.LastIndex(token, ":")+1:]
	}
	return token
}
