package lab

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/ciliumjob"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
)

// Cluster is one cluster of a lab.
type Cluster struct {
	Lab    *Lab   `json:"-"`
	Name   string `json:"name"`
	Distro string `json:"distro"`
	VIP    string `json:"vip"`
	// Machines are the control planes, the workers and the spares, in this order.
	Machines []*Machine `json:"machines"`

	Subnet     *sim.Subnet     `json:"-"`
	Kubernetes *sim.Kubernetes `json:"-"`
	Sim        *sim.Cluster    `json:"-"`
	// Kube reaches the API server directly, whichever machines are down.
	Kube *kube.Client `json:"-"`

	// plainSecrets is the secrets file before encryption.
	plainSecrets []byte
}

// Machine is one simulated machine.
type Machine struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Role is empty for a spare.
	Role clusters.Role `json:"role,omitempty"`
	// Blank is true if the machine starts unconfigured, or has been replaced by one that does.
	Blank bool `json:"blank"`
	// Enroll is what the spec needs to trust a blank machine: a Talos fingerprint, or an SSH host key.
	Enroll string `json:"enroll,omitempty"`
	// Node is set by the distribution.
	sim.Node `json:"-"`
}

func (l *Lab) newCluster(index int, distro string) (*Cluster, error) {
	subnet, err := sim.NewSubnet()
	if err != nil {
		return nil, err
	}
	l.OnClose(subnet.Close)
	c := &Cluster{Lab: l, Name: "lab", Distro: distro, VIP: subnet.Address(10), Subnet: subnet}
	if index > 0 {
		c.Name = fmt.Sprint("lab", index+1)
	}
	add := func(prefix string, role clusters.Role, count int) {
		for i := range count {
			c.Machines = append(c.Machines, &Machine{
				Name:    fmt.Sprint(prefix, i+1),
				Address: subnet.Address(11 + len(c.Machines)),
				Role:    role,
				Blank:   l.Options.Blank || role == "",
			})
		}
	}
	add("cp", clusters.ControlPlane, l.Options.ControlPlanes)
	add("worker", clusters.Worker, l.Options.Workers)
	add("spare", "", l.Options.Spares)
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	err := distributions[c.Distro](ctx, c)
	c.Lab.OnClose(func() {
		for _, m := range c.Machines {
			if m.Node != nil {
				m.Close()
			}
		}
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for _, m := range c.Machines {
		if err := c.Sim.Await(ctx, func() bool { return m.Blank || c.Sim.NodeReady(m.Name) }); err != nil {
			return fmt.Errorf("awaiting Node %s: %w", m.Name, err)
		}
	}
	return nil
}

// StartKubernetes sets Kubernetes, Kube and Sim. A distribution calls it before it makes machines.
// The secretbox key may be nil.
func (c *Cluster) StartKubernetes(ctx context.Context, ca sim.KeyPair, secretbox []byte) (err error) {
	dir, heartbeat := c.Lab.Path("run", c.Name), 2*time.Second
	var server *sim.Kubernetes
	if c.Lab.Options.MemoryAPI {
		// A thousand kubelets would otherwise leave no processor for what is measured.
		heartbeat = 20 * time.Second
		c.Kubernetes, err = sim.StartMemoryAPI(dir, c.Subnet, ca)
	} else {
		server, err = sim.StartControlPlane(ctx, dir, c.Subnet, ca, secretbox)
		c.Kubernetes = server
	}
	if err != nil {
		return err
	}
	c.Lab.OnClose(c.Kubernetes.Close)
	c.Kube, err = kube.Connect(kube.Access{
		Servers: []string{c.Kubernetes.Config.Host}, CA: ca.Cert, Certificate: c.Kubernetes.Admin.TLS,
	})
	if err != nil {
		return err
	}
	c.Lab.OnClose(c.Kube.Close)
	c.Sim = sim.NewCluster(sim.Options{
		Name: c.Name, Events: c.Lab.Events, Kube: c.Kube, Server: server, Data: c.Kubernetes.Datastore(),
		CA: ca, Backend: c.Kubernetes.Address, VIP: c.VIP, Heartbeat: heartbeat,
	})
	c.Lab.OnClose(c.Sim.Close)
	if server != nil {
		c.Lab.OnClose(ciliumjob.StartPods(c.Kube, ca))
	}
	return nil
}

// Machine returns the machine of that name, or nil.
func (c *Cluster) Machine(name string) *Machine {
	if i := slices.IndexFunc(c.Machines, func(m *Machine) bool { return m.Name == name }); i >= 0 {
		return c.Machines[i]
	}
	return nil
}

// Inject makes a fault happen to a machine, and records it.
func (c *Cluster) Inject(machine string, fault sim.Fault) error {
	m := c.Machine(machine)
	if m == nil {
		return fmt.Errorf("cluster %s has no machine %q", c.Name, machine)
	}
	if sim.Faults[fault] == "" {
		return fmt.Errorf("unknown fault %q", fault)
	}
	c.Sim.Record(machine, sim.EventFault, string(fault))
	if err := m.Inject(fault); err != nil || fault != sim.Replace {
		return err
	}
	c.Lab.mu.Lock()
	defer c.Lab.mu.Unlock()
	switch node := m.Node.(type) {
	case *talosnode.Node:
		m.Enroll = node.Fingerprint()
	case *k3shost.Host:
		m.Enroll = node.HostKey()
	}
	m.Blank = true
	return c.Lab.writeInventory()
}
