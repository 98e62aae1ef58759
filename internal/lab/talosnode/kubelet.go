package talosnode

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// authorities is what a machine keeps of its trust across boots.
type authorities struct {
	// kubeletSigner has signed the kubelet's certificate, while it has one.
	kubeletSigner string
	// rejoins is true from when Talos has deleted that certificate, until the kubelet has another.
	rejoins bool
}

// kubernetesTrust is the part of a launch that says whom a component lets in, and with what it gets in.
type kubernetesTrust struct {
	issuer, key, accepted, token string
}

func (c *machineConfig) kubernetesTrust() kubernetesTrust {
	ca, token := c.kubernetesCA(), c.Cluster().Token()
	return kubernetesTrust{
		issuer: orZero(ca.Issuing).Cert, key: orZero(ca.Issuing).Key,
		accepted: strings.Join(ca.Accepted, "\n"), token: token.ID() + "." + token.Secret(),
	}
}

func (t kubernetesTrust) ofServer() sim.Trust {
	return sim.Trust{Issuer: sim.KeyPair{Cert: []byte(t.issuer), Key: []byte(t.key)}, ClientCAs: []byte(t.accepted)}
}

// kubeletGetsIn reports whether an API server takes the kubelet's certificate, if any serves. Talos deletes one that no
// accepted CA has signed, and the kubelet then asks for another with its token. Only such a second join has its token
// judged: a first one always works.
func (n *Node) kubeletGetsIn(agent kubernetesTrust) bool {
	cluster := n.site.Cluster
	if n.signed && !strings.Contains(agent.accepted, n.kubeletSigner) {
		n.signed, n.rejoins = false, true
	}
	if len(cluster.Serving()) == 0 {
		return !n.rejoins
	}
	if !n.signed {
		servers := cluster.Admitting([]byte(agent.accepted), nil)
		if len(servers) == 0 || n.rejoins && !n.tokenWorks(agent.token) {
			return false
		}
		peers := n.site.allPeers()
		at := slices.IndexFunc(peers, func(p peer) bool { return p.name == servers[0] })
		if at < 0 {
			return false
		}
		n.signed, n.rejoins, n.kubeletSigner = true, false, peers[at].kubernetesIssuer
	}
	return len(cluster.Admitting([]byte(agent.accepted), []byte(n.kubeletSigner))) > 0
}

// tokenWorks looks for a bootstrap token's Secret, in the background and until it is there.
func (n *Node) tokenWorks(token string) bool {
	b, cluster := n.boot, n.site.Cluster
	if b.foundToken == token {
		b.foundToken, b.soughtToken = "", ""
		return true
	}
	if b.soughtToken == token {
		return false
	}
	b.soughtToken = token
	id, password, _ := strings.Cut(token, ".")
	find := func() error {
		secrets := cluster.Kube.Typed.CoreV1().Secrets("kube-system")
		secret, err := secrets.Get(b.ctx, "bootstrap-token-"+id, metav1.GetOptions{})
		if err == nil && string(secret.Data["token-secret"]) != password {
			return sim.ErrRefused
		}
		return err
	}
	go func() {
		if persist(b.ctx, cluster, find) {
			n.during(b, func() { b.foundToken = token })
		}
	}()
	return false
}
