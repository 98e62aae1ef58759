package k3s

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// Assume returns head's nodes as base would have left them. formers has an entry for each of them,
// which is nil for a host without K3s. base is nil for a new cluster.
func Assume(
	base, head *clusters.Cluster, baseConfigs, headConfigs *machineconfig.Rendered,
	formers []*driver.Former, redactor *redact.Redactor,
) (driver.Observation, error) {
	noHost := func(clusters.Node) host.Host { return nil }
	ob := &observation{Driver: New(head, headConfigs, redactor, Options{Host: noHost})}
	if base != nil && (base.Placeholders || head.Placeholders) {
		ob.previous = assumePrevious(base.K3s, head.K3s)
	}
	for i, n := range ob.nodes {
		s := &survey{unit: unitFor(n.Role), files: host.Files{}}
		s.config = parseConfig(s.files, s.unit)
		if former := formers[i]; former != nil {
			old := nodeOf(base, baseConfigs, former.Index, nil)
			s = assumeHost(base, old)
			if err := assumeObject(base, old, former.Object); err != nil {
				return nil, err
			}
		}
		o := identify(n, s, nil)
		ob.compare(o)
		ob.seen = append(ob.seen, o)
	}
	return ob, nil
}

// assumePrevious adds base's secrets to head's previous ones, where that list has grown by their kind. A ciphertext is
// bound to its place in the file, so without a key nothing else tells that a value has moved.
func assumePrevious(base, head *clusters.K3s) []clusters.PreviousK3sSecrets {
	count := func(k *clusters.K3s) (tokens, authorities int) {
		for _, entry := range k.Previous {
			if entry.Token != "" {
				tokens++
			}
			if entry.Authorities != nil {
				authorities++
			}
		}
		return tokens, authorities
	}
	tokensBefore, authoritiesBefore := count(base)
	tokens, authorities := count(head)
	var moved clusters.PreviousK3sSecrets
	if tokens > tokensBefore {
		moved.Token, moved.AgentToken = base.Token, base.AgentToken
	}
	if authorities > authoritiesBefore {
		moved.Authorities = base.Authorities
	}
	return append([]clusters.PreviousK3sSecrets{moved}, head.Previous...)
}

// assumedCA stands for the authorities that K3s has made itself.
const assumedCA = "the cluster's CA"

// assumeHost is the survey of a host that runs a node's rendered files.
func assumeHost(c *clusters.Cluster, n *node) *survey {
	s := &survey{
		unit: unitFor(n.Role), installed: true, files: n.rendered, config: n.spec,
		facts:  host.Facts{Hostname: n.kubeName, Version: n.version, Exists: map[string]bool{}},
		status: host.Status{State: "active", Ready: true},
	}
	own := authoritiesOf(c.K3s.Authorities)
	for _, name := range append([]string{clusterCA}, bundleFiles...) {
		if s.files[s.data(name)] = []byte(assumedCA); own != nil {
			s.files[s.data(name)] = []byte(own.goals[name])
		}
	}
	if n.spec.server && !n.spec.externalDatastore() {
		etcd := k3sconf.ImpliesEtcd(c)
		s.facts.Exists[s.data(sqliteFile)], s.facts.Exists[s.data(etcdDir)] = !etcd, etcd
	}
	return s
}

func assumeObject(c *clusters.Cluster, n *node, object *corev1.Node) error {
	object.Name, object.Status.NodeInfo.KubeletVersion = n.kubeName, n.version
	if n.spec.server {
		object.Labels = map[string]string{nodemeta.ControlPlaneLabel: "true"}
	}
	return n.labeling().Wanted.PutOn(object, nodemeta.Decoration{})
}
