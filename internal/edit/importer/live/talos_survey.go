package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/adopt"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// parallelReads is how many nodes are read at once.
const parallelReads = 16

// survey finds and reads the nodes of a Talos cluster.
type survey struct {
	login *clientconfig.Context
	skip  []string

	// relay is the address of a control plane, once one is known.
	relay    string
	machines []*machine
	notes    []string
}

// members maps the name of each node that the cluster knows of to its addresses.
type members map[string][]string

// run reads the nodes that the user names, and then every other one that the cluster knows of.
// A node that cannot be read is an error: a spec without it would look complete.
func (s *survey) run(ctx context.Context, named []string) error {
	seeds := slices.Concat(named, s.login.Nodes, s.login.Endpoints)
	if len(seeds) == 0 {
		return errors.New("the talosconfig names no endpoint and no node\n  hint: name a control plane with --nodes")
	}
	port := slices.Concat(s.login.Endpoints, seeds)[0]
	asked := members{}
	for _, address := range seeds {
		asked[address] = []string{withPortOf(port, strings.TrimPrefix(address, "https://"))}
	}
	failures := s.readAll(ctx, asked)
	i := slices.IndexFunc(s.machines, func(m *machine) bool { return m.Role() == clusters.ControlPlane })
	if i < 0 {
		return joined(failures, "no control plane could be read, and only they hold the cluster's secrets",
			"the talosconfig needs the role os:admin, and a control plane among its endpoints or in --nodes")
	}
	// An endpoint is only a way in.
	maps.DeleteFunc(failures, func(address string, _ error) bool {
		return !slices.Contains(named, address) && !slices.Contains(s.login.Nodes, address)
	})

	first := s.machines[i]
	// What did not answer may be a worker that only the control planes reach.
	s.relay = first.Address
	for name := range failures {
		if m := s.readThroughRelay(ctx, asked[name]); m != nil {
			s.add(m)
			delete(failures, name)
		}
	}
	listed := s.list(ctx, first)
	for name, addresses := range listed {
		listed[name] = nil
		for _, address := range addresses {
			address = withPortOf(first.Address, address)
			if !first.IsVIP(address) && !slices.Contains(listed[name], address) {
				listed[name] = append(listed[name], address)
			}
		}
		if m := s.find(name); m != nil && !m.mayMove() {
			delete(listed, name)
		}
	}
	for name, err := range s.readAll(ctx, listed) {
		if m := s.find(name); m == nil || m.IsVIP(m.Address) {
			failures[name] = fmt.Errorf("%s: %w", name, err)
		}
	}
	if len(failures) > 0 {
		return joined(failures, "not every node could be read",
			"give a working address with --nodes, or leave a node out with --skip")
	}
	return s.finish()
}

func joined(failures map[string]error, summary, hint string) error {
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		summary += "\n  " + failures[name].Error()
	}
	return fmt.Errorf("%s\n  hint: %s", summary, hint)
}

// finish puts the control planes first, and refuses what a spec cannot describe.
func (s *survey) finish() error {
	s.machines = slices.DeleteFunc(s.machines, func(m *machine) bool { return slices.ContainsFunc(s.skip, m.goesBy) })
	slices.SortFunc(s.machines, func(a, b *machine) int { return adopt.Compare(&a.Machine, &b.Machine) })
	if len(s.machines) == 0 || s.machines[0].Role() != clusters.ControlPlane {
		return errors.New("--skip leaves no control plane")
	}
	for _, m := range s.machines {
		if m.IsVIP(m.Address) {
			return fmt.Errorf("%s answered only on the VIP, which moves\n  hint: give its own address with --nodes",
				m.Name)
		}
		if !m.SameCluster(&s.machines[0].Machine) {
			return fmt.Errorf("%s and %s belong to different clusters", s.machines[0].Name, m.Name)
		}
	}
	return nil
}

func (s *survey) find(name string) *machine {
	if i := slices.IndexFunc(s.machines, func(m *machine) bool { return m.goesBy(name) }); i >= 0 {
		return s.machines[i]
	}
	return nil
}

// readAll reads each member at the first of its addresses that answers, and returns the failures.
func (s *survey) readAll(ctx context.Context, all members) map[string]error {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool {
		skipped := slices.Contains(s.skip, name) || slices.ContainsFunc(all[name], func(address string) bool {
			return slices.Contains(s.skip, hostOf(address))
		})
		if skipped {
			s.notes = append(s.notes, name+" was left out of the spec")
		}
		return skipped
	})
	found, errs := make([]*machine, len(names)), make([]error, len(names))
	var group parallel.Group
	group.SetLimit(parallelReads)
	for i, name := range names {
		group.Go(func() {
			errs[i] = errors.New("the cluster knows no address for it")
			for _, address := range all[name] {
				if found[i], errs[i] = s.read(ctx, address); errs[i] == nil {
					return
				}
			}
			found[i] = s.readThroughRelay(ctx, all[name])
		})
	}
	group.Wait()

	failures := map[string]error{}
	for i, m := range found {
		if m == nil {
			failures[names[i]] = errs[i]
		} else {
			s.add(m)
		}
	}
	return failures
}

func (s *survey) add(m *machine) {
	if known := s.find(m.Name); known == nil {
		s.machines = append(s.machines, m)
	} else if known.mayMove() && !m.IsVIP(m.Address) {
		known.Address = m.Address
	}
}

// list asks a control plane for the cluster's members. Discovery may be off, and Kubernetes or etcd down.
func (s *survey) list(ctx context.Context, m *machine) members {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all := members{}
	c, err := s.dial(ctx, m.Address)
	if err != nil {
		return all
	}
	defer c.Close()

	var fromKubernetes, fromDiscovery, fromEtcd members
	var lists parallel.Group
	lists.Go(func() { fromKubernetes, err = kubernetesMembers(ctx, m) })
	lists.Go(func() { fromDiscovery = discoveredMembers(ctx, c) })
	lists.Go(func() { fromEtcd = etcdMembers(ctx, c) })
	lists.Wait()
	if err != nil {
		s.notes = append(s.notes,
			"Kubernetes did not list its nodes, so workers may be missing from the spec; name them with --nodes")
	}
	for _, source := range []members{fromKubernetes, fromDiscovery, fromEtcd} {
		for name, addresses := range source {
			all[name] = append(all[name], addresses...)
		}
	}
	return all
}

func discoveredMembers(ctx context.Context, c *client.Client) members {
	list, err := safe.StateListAll[*cluster.Member](ctx, c.COSI)
	if err != nil {
		return nil
	}
	all := members{}
	for member := range list.All() {
		for _, address := range member.TypedSpec().Addresses {
			all[member.Metadata().ID()] = append(all[member.Metadata().ID()], address.String())
		}
	}
	return all
}

func etcdMembers(ctx context.Context, c *client.Client) members {
	// An error lists nobody.
	reply, _ := c.EtcdMemberList(ctx, &machineapi.EtcdMemberListRequest{QueryLocal: true})
	all := members{}
	for _, message := range reply.GetMessages() {
		for _, member := range message.GetMembers() {
			for _, peer := range member.GetPeerUrls() {
				if u, err := url.Parse(peer); err == nil && member.GetHostname() != "" {
					all[member.GetHostname()] = append(all[member.GetHostname()], u.Hostname())
				}
			}
		}
	}
	return all
}

func kubernetesMembers(ctx context.Context, m *machine) (members, error) {
	bundle, err := yamlnode.Write(m.Bundle())
	if err != nil {
		return nil, err
	}
	credentials, err := talos.NewCredentials(&clusters.Cluster{Talos: &clusters.Talos{Secrets: bundle}})
	if err != nil {
		return nil, err
	}
	ca, crt, key, err := credentials.KubernetesAdmin(time.Hour)
	if err != nil {
		return nil, err
	}
	controlPlane := yamlnode.Get(m.Config.OldForm().Main(), "cluster", "controlPlane")
	port := cmp.Or(yamlnode.Text(controlPlane, "localAPIServerPort"), "6443")
	k, err := kube.Connect(kube.Access{
		Servers: []string{
			"https://" + net.JoinHostPort(hostOf(m.Address), port), yamlnode.Text(controlPlane, "endpoint"),
		},
		CA: ca,
		Certificate: func() (*tls.Certificate, error) {
			certificate, err := tls.X509KeyPair(crt, key)
			return &certificate, err
		},
	})
	if err != nil {
		return nil, err
	}
	defer k.Close()
	nodes, err := k.Nodes(ctx)
	all := members{}
	for name, node := range nodes {
		all[name] = nil
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
				all[name] = append(all[name], address.Address)
			}
		}
	}
	return all, err
}
