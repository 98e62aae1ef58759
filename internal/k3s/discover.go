package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

// visit is one host that Discover has read.
type visit struct {
	*survey
	address, hostKey string
	shell            *host.Shell
	object           *corev1.Node
	err              error
}

func (v *visit) hostname() string { return clusters.Node{Address: v.address}.Host() }

// Discover reads a running cluster over SSH, and changes nothing. One server's address is
// enough: the other nodes are visited at their Nodes' addresses, on the same SSH port. A host
// must have login.HostKey, or a key in known_hosts.
func Discover(
	ctx context.Context, addresses []string, login clusters.SSH, credentials host.Credentials,
) (*Found, error) {
	dialer := &host.Dialer{Credentials: credentials}
	var visits []*visit
	defer func() {
		for _, v := range visits {
			_ = v.shell.Close()
		}
	}()
	visitAll := func(addresses []string) error {
		more := parallel.Read(addresses, func(address string) *visit { return visitHost(ctx, dialer, address, login) })
		visits = append(visits, more...)
		var failures []error
		for _, v := range more {
			if v.err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", v.address, v.err))
			}
		}
		return errors.Join(failures...)
	}
	if err := visitAll(addresses); err != nil {
		return nil, err
	}
	first := slices.IndexFunc(visits, func(v *visit) bool { return v.config.server })
	if first < 0 {
		return nil, errors.New("none of the addresses is a K3s server's")
	}
	objects, err := visits[first].listNodes(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the Nodes through %s: %w", visits[first].address, err)
	}
	if err := visitAll(unvisited(objects, visits, visits[first].address)); err != nil {
		return nil, err
	}
	for i, v := range visits {
		v.object = objects[v.name()]
		repeated := slices.ContainsFunc(visits[:i], func(other *visit) bool { return other.name() == v.name() })
		if v.object == nil || repeated {
			return nil, fmt.Errorf("%s: its K3s is %q, which is no Node of this cluster or was named twice",
				v.address, v.name())
		}
	}
	return describe(visits), nil
}

func visitHost(ctx context.Context, dialer *host.Dialer, address string, login clusters.SSH) *visit {
	v := &visit{address: address, shell: dialer.Host(address, login)}
	if v.hostKey, v.err = v.shell.HostKey(ctx); errors.Is(v.err, host.ErrWrongKey) && login.HostKey != "" {
		// One pinned key cannot serve every host, so known_hosts may vouch for this one.
		login.HostKey = ""
		v.shell = dialer.Host(address, login)
		if key, err := v.shell.HostKey(ctx); err == nil {
			v.hostKey, v.err = key, nil
		}
	}
	if v.err == nil {
		v.survey, v.err = surveyHost(ctx, v.shell, k3sconf.Server, k3sconf.DataDir)
	}
	switch {
	case v.err != nil:
	case v.blank():
		v.err = errors.New("it has no K3s")
	case len(v.config.broken) > 0:
		v.err = fmt.Errorf("%s is not valid YAML", v.config.broken[0])
	default:
		v.err = v.unmanageable()
	}
	return v
}

func (v *visit) listNodes(ctx context.Context) (map[string]*corev1.Node, error) {
	admin, err := v.administrator()
	if err != nil {
		return nil, err
	}
	client, err := kube.Connect(admin.access(v.shell, apiURL(v.hostname(), v.config.apiPort())))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Nodes(ctx)
}

// unvisited returns the SSH addresses of the Nodes that no visit has met.
func unvisited(objects map[string]*corev1.Node, visits []*visit, like string) (addresses []string) {
	_, port, _ := net.SplitHostPort(like)
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		if slices.ContainsFunc(visits, func(v *visit) bool { return v.name() == name }) {
			continue
		}
		address := ""
		for _, known := range objects[name].Status.Addresses {
			if known.Type == corev1.NodeInternalIP {
				address = cmp.Or(address, known.Address)
			}
		}
		if address = cmp.Or(address, name); port != "" {
			address = net.JoinHostPort(address, port)
		}
		addresses = append(addresses, address)
	}
	return addresses
}
