package k3s

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// node is a node of the spec, and the way to its host.
type node struct {
	clusters.Node
	cluster  *clusters.Cluster
	host     host.Host
	rendered host.Files
	// spec is what the rendered files amount to.
	spec     config
	kubeName string
	// version is the release that the spec gives the node.
	version string

	// turn is held during a shared survey.
	turn   chan struct{}
	shared atomic.Pointer[outcome]
	// latest tells Health which unit and binary to ask.
	latest atomic.Pointer[survey]
}

type outcome struct {
	survey *survey
	err    error
}

func nodeOf(c *clusters.Cluster, configs *machineconfig.Rendered, index int, h host.Host) *node {
	n := &node{
		Node: c.Nodes[index], cluster: c, host: h, rendered: filesOf(configs.Nodes[index]),
		version: c.VersionOf(c.Nodes[index]), turn: make(chan struct{}, 1),
	}
	n.spec = parseConfig(n.rendered, unitFor(n.Role))
	n.kubeName = n.spec.settings.Get("node-name")
	return n
}

func (n *node) apiURL() string { return apiURL(n.Host(), n.spec.apiPort()) }

// labeling is all of the spec's labels, annotations and taints, since K3s's own flags cannot take any back.
func (n *node) labeling() driver.Labeling {
	return driver.Labeling{Wanted: nodemeta.ThroughAPI(n.cluster, n.Node)}
}

// read surveys the host afresh.
func (n *node) read(ctx context.Context) (*survey, error) {
	var addresses []host.Address
	var failure error
	var reads parallel.Group
	if n.needsAddresses() {
		reads.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
			defer cancel()
			addresses, failure = n.host.Addresses(ctx)
		})
	}
	s, err := surveyHost(ctx, n.host, unitFor(n.Role), n.spec.settings.DataDir())
	reads.Wait()
	if err = cmp.Or(err, failure); err != nil {
		return nil, err
	}
	s.addresses = addresses
	n.latest.Store(s)
	return s, nil
}

// readShared is read, but makes do with a survey that is under way: the engine asks for the
// nodes, the members and the API all at once.
func (n *node) readShared(ctx context.Context) (*survey, error) {
	before := n.shared.Load()
	select {
	case n.turn <- struct{}{}:
		defer func() { <-n.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if since := n.shared.Load(); since != before {
		return since.survey, since.err
	}
	s, err := n.read(ctx)
	if ctx.Err() == nil {
		n.shared.Store(&outcome{s, err})
	}
	return s, err
}

// status reads the unit alone, where a survey has found K3s before.
func (n *node) status(ctx context.Context) (*survey, host.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	s := n.latest.Load()
	if s == nil || !s.installed {
		s, err := n.readShared(ctx)
		if err != nil {
			return nil, host.Status{}, err
		}
		return s, s.status, nil
	}
	status, err := n.host.Status(ctx, string(s.unit), s.config.binary, s.config.kubeconfig())
	return s, status, err
}

func (n *node) health(ctx context.Context) driver.Health {
	s, status, err := n.status(ctx)
	if err != nil {
		return driver.Health{Problem: err.Error()}
	}
	return healthOf(s, status)
}

func healthOf(s *survey, status host.Status) driver.Health {
	health := driver.Health{Reachable: true, Boot: bootOf(status), Problem: problemOf(s.unit, s.config.server, status)}
	if !s.installed {
		health.Problem = "K3s is not installed"
	}
	return health
}

// wantedFiles is all that the host should hold once it runs the given binary: the rendered
// files, fitted to the host, and whatever is not ours to change.
func (n *node) wantedFiles(s *survey, binary string) host.Files {
	files := maps.Clone(s.files)
	delete(files, k3sconf.KubeletFile(s.config.settings.DataDir()))
	if slices.Contains(s.config.tokenFiles, k3sconf.AgentTokenFile) && k3sconf.Ours(files[k3sconf.ConfigFile]) {
		delete(files, k3sconf.AgentTokenFile)
	}
	// A restore that was given up may have left it.
	delete(files, restoreGuard(s.unit))
	rendered := unitFor(n.Role)
	for name, content := range n.rendered {
		if name != rendered.File() && name != rendered.EnvFile() {
			files[name] = content
		}
	}
	files[k3sconf.ConfigFile] = n.fittedConfig(s)
	files[s.unit.File()] = s.unit.Text(binary, n.spec.server)
	delete(files, k3sconf.RegistriesFile)
	if text := readRegistries(s.files[k3sconf.RegistriesFile]).with(n.rendered[k3sconf.RegistriesFile]); text != nil {
		files[k3sconf.RegistriesFile] = text
	}

	env := s.otherVariables()
	maps.Copy(env, n.spec.proxy)
	files[s.unit.EnvFile()] = k3sconf.FormatEnv(env)

	// The old unit or config may be all that says which server an adopted agent calls.
	if !k3sconf.Ours(files[k3sconf.EnrollmentFile]) && len(s.config.enrollment) > 0 {
		files[k3sconf.EnrollmentFile] = enrollment{
			founds: s.config.enrollment.Get("cluster-init") == "true", server: s.config.enrollment.Get("server"),
		}.file()
	}
	return files
}

// otherVariables are those of the environment file that no spec can name, such as containerd's. A host keeps them.
func (s *survey) otherVariables() map[string]string {
	env := k3sconf.ParseEnv(s.files[s.unit.EnvFile()])
	maps.DeleteFunc(env, func(name, _ string) bool { return specSets(name) })
	return env
}

// specSets reports whether a variable is one that the spec's files take the place of.
func specSets(variable string) bool {
	return envFlags[variable] != "" || slices.Contains(proxyNames, strings.ToUpper(variable))
}

// differing lists the paths that only one side has, or that differ.
func differing(live, wanted host.Files) []string {
	return slices.DeleteFunc(keysOfBoth(live, wanted), func(name string) bool {
		old, had := live[name]
		content, has := wanted[name]
		return had == has && bytes.Equal(old, content)
	})
}
