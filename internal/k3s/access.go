package k3s

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// administrator is what a server's kubeconfig holds, in PEM form.
type administrator struct {
	ca, certificate, key []byte
}

// Administrator reads the cluster's own administrator credentials from a server, in PEM form.
func Administrator(ctx context.Context, c *clusters.Cluster) (ca, certificate, key []byte, err error) {
	rendered, err := machineconfig.Render(c)
	if err != nil {
		return nil, nil, nil, err
	}
	d := New(c, rendered, nil, OverSSH(host.FromEnvironment(), nil))
	defer d.Close()
	admin, _, err := bestAdministrator(d.observeServers(ctx))
	return admin.ca, admin.certificate, admin.key, err
}

// observeServers reads the spec's agents only if none of its servers runs as one.
func (d *Driver) observeServers(ctx context.Context) []*observed {
	isAgent := func(n *node) bool { return n.Role != clusters.ControlPlane }
	seen := d.observe(ctx, slices.DeleteFunc(slices.Clone(d.nodes), isAgent))
	runs := func(o *observed) bool { return o.presence == driver.Configured && o.server() }
	if !slices.ContainsFunc(seen, runs) {
		agents := slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool { return !isAgent(n) })
		seen = append(seen, d.observe(ctx, agents)...)
	}
	return servers(seen)
}

// access also returns when its credential ends.
func (d *Driver) access(ctx context.Context) (kube.Access, time.Time, error) {
	seen := d.observeServers(ctx)
	admin, from, err := bestAdministrator(seen)
	if err != nil {
		return kube.Access{}, time.Time{}, err
	}
	// A run keeps its client through a rotation, since that holds the Lease.
	if next := d.cluster.K3s.Authorities; next != nil {
		admin.ca = slices.Concat(admin.ca, []byte("\n"+next.Server.Certificate))
	}
	d.admin.Store(&admin)
	access := admin.access(from.host, d.apiURLs(seen)...)
	access.Certificate = func() (*tls.Certificate, error) { return d.admin.Load().pair() }
	return access, expiryOf(admin.certificate), nil
}

// apiURLs leaves out what may answer for another cluster, and a server that is to go while another can serve.
func (d *Driver) apiURLs(servers []*observed) (urls []string) {
	oneStays := slices.ContainsFunc(servers, func(o *observed) bool {
		return o.State != clusters.Absent && o.presence == driver.Configured && o.survey.problem() == ""
	})
	endpoint, endpointServes := d.cluster.Kubernetes.Endpoint, true
	for _, o := range servers {
		if url := o.apiURL(); o.presence == driver.Stranger || o.State == clusters.Absent && oneStays {
			// A VIP or a load balancer may lead to a twin.
			endpointServes = endpointServes && url != endpoint && !o.twin
		} else if !slices.Contains(urls, url) {
			urls = append(urls, url)
		}
	}
	if !endpointServes {
		return urls
	}
	return append([]string{endpoint}, slices.DeleteFunc(urls, func(url string) bool { return url == endpoint })...)
}

// bestAdministrator picks the credential that lasts longest, since another server's may have expired.
func bestAdministrator(servers []*observed) (best administrator, from *observed, err error) {
	err = errors.New("no server has K3s yet")
	for _, o := range servers {
		switch o.presence {
		case driver.Blank:
		case driver.Configured:
			if admin, unusable := o.survey.administrator(); unusable != nil {
				err = unusable
			} else if from == nil || expiryOf(admin.certificate).After(expiryOf(best.certificate)) {
				best, from = admin, o
			}
		default:
			err = fmt.Errorf("no server gives its kubeconfig: %s: %s", o.Name, o.problem)
		}
	}
	if from == nil {
		return best, nil, err
	}
	return best, from, nil
}

func (s *survey) administrator() (administrator, error) {
	// The parser's message may quote the key.
	unusable := fmt.Errorf("%s is missing on %s, or holds no client certificate", s.config.kubeconfig(), s.name())
	file, err := clientcmd.Load(s.files[s.config.kubeconfig()])
	if err != nil || file.Contexts[file.CurrentContext] == nil {
		return administrator{}, unusable
	}
	current := file.Contexts[file.CurrentContext]
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil || len(user.ClientKeyData) == 0 {
		return administrator{}, unusable
	}
	return administrator{cluster.CertificateAuthorityData, user.ClientCertificateData, user.ClientKeyData}, nil
}

func (a administrator) pair() (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(a.certificate, a.key)
	return &pair, err
}

// access reaches the API servers the way that the host is reached: through its jump host, if any.
func (a administrator) access(like host.Host, urls ...string) kube.Access {
	access := kube.Access{Servers: urls, CA: a.ca, Certificate: a.pair}
	if shell, overSSH := like.(*host.Shell); overSSH {
		access.Dial = shell.Tunnel()
	}
	return access
}

func apiURL(host, port string) string { return "https://" + net.JoinHostPort(host, port) }
