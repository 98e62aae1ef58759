package reconcile

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

type simulatedK3s struct {
	// version is the one that the cluster starts on, if not the usual one.
	version string
	// sqlite makes it a cluster with one server, and without etcd.
	sqlite bool
	// agentToken gives the agents a token of their own.
	agentToken bool
	site       *k3shost.Site
	// servers are those that the latest client was given.
	servers atomic.Pointer[[]string]
}

// campaignKeys signs the hosts' certificates.
var campaignKeys = sync.OnceValue(func() sim.KeyPair {
	keys, _ := sim.NewCA("k3s")
	return keys
})

func (d *simulatedK3s) name() string {
	if d.sqlite {
		return "K3s on SQLite"
	}
	return "K3s"
}

func (d *simulatedK3s) base() (string, []byte) {
	version := cmp.Or(d.version, "v1.32.0+k3s1")
	secrets := "token: the-campaigns-token\n"
	if d.agentToken {
		secrets += "agentToken: the-campaigns-agent-token\n"
	}
	return "k3s: {version: " + version + ", secrets: secrets.yaml}\ndefaults: {ssh: {user: lab}}\n", []byte(secrets)
}

func (*simulatedK3s) changes() []change {
	return append([]change{
		{name: "label", layer: "defaults: {labels: {rack: a}}"},
		{name: "kubelet flag", layer: "defaults: {kubelet: {extraArgs: {max-pods: 250}}}"},
		{name: "API server flag", layer: "controlPlanes: {k3sConfig: {kube-apiserver-arg: [event-ttl=2h]}}"},
		{name: "K3s patch", major: true, layer: "k3s: {version: v1.32.1+k3s1}"},
		{name: "K3s minor", major: true, layer: "k3s: {version: v1.33.1+k3s1}"},
		{name: "old certificates", major: true, breaks: true, nodes: func(s *simulation) {
			for _, node := range s.nodes {
				s.k3sHost(node.name).ExpireIn(30 * oneDay)
			}
		}},
	}, nodeChanges...)
}

func (d *simulatedK3s) boot(s *simulation, node *specNode, config *machineconfig.NodeConfig) {
	if d.site == nil {
		d.site = &k3shost.Site{
			Cluster: s.cluster, RebootTime: simulatedReboot, CA: campaignKeys(), Admin: campaignKeys(),
			Snapshot: s.cluster.Snapshot,
		}
		s.closers = append(s.closers, d.site.Close)
	}
	machine := d.site.NewHost(node.name, node.address)
	if node.machine = machine; config == nil {
		return
	}
	enrollment := "server: https://" + s.nodes[0].address + ":6443\n"
	if node == s.nodes[0] && d.sqlite {
		enrollment = ""
	} else if node == s.nodes[0] {
		enrollment = "cluster-init: true\n"
	}
	s.must(machine.Install(s.spec.K3s.Version, config.Files, k3sconf.Header+enrollment))
}

func (d *simulatedK3s) open(
	s *simulation, _ *download.Client, redactor *redact.Redactor, l *link,
) (driver.Distribution, error) {
	return k3s.New(s.spec, s.rendered, redactor, k3s.Options{
		Releases: k3shost.Releases{},
		Connect: func(access kube.Access) (*kube.Client, error) {
			d.servers.Store(&access.Servers)
			return l.Kubernetes(access)
		},
		Host: func(n clusters.Node) host.Host {
			return k3shost.Direct{Host: s.k3sHost(n.Name), Pass: l.toMachine}
		},
	}), nil
}

func (s *simulation) k3sHost(name string) *k3shost.Host { return s.node(name).machine.(*k3shost.Host) }

func (*simulatedK3s) compare(s *simulation, wanted machineconfig.NodeConfig, object *corev1.Node) string {
	machine := s.k3sHost(wanted.Node)
	if kubelet := object.Status.NodeInfo.KubeletVersion; kubelet != s.spec.K3s.Version ||
		!machine.Runs(s.spec.K3s.Version, wanted.Files) {
		return fmt.Sprintf("with kubelet %s, and does not run on the wanted files", kubelet)
	}
	return ""
}
