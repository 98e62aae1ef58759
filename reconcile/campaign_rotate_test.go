package reconcile

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/rotate"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
)

const (
	// eventLockedOut records that nothing in the secrets file opens a node.
	eventLockedOut = "locked-out"
	stillOpens     = "an old credential still opens"
)

// credential is something that a thief could have taken. The machines say where it gets in.
type credential struct {
	// kind is the rotation that ends it.
	kind, name string
	opens      func() []string
	// doors is the number of places that take it while it is good.
	doors int
}

// rollover is a schedule in which secrets are rotated, while a controller keeps trying.
type rollover struct {
	*watch
	mu sync.Mutex
	// retired have been replaced in the secrets file, and committed are all that it holds.
	retired, committed []credential
}

// rotationOf is the change that "secrets rotate" makes.
func rotationOf(what string) change {
	return change{name: "rotate " + what, nodes: func(s *simulation) {
		distribution := rotate.Talos
		if _, isK3s := s.distribution.(*simulatedK3s); isK3s {
			distribution = rotate.K3s
		}
		var err error
		s.secrets, err = distribution.Text(s.secretsFile(), what)
		s.must(err)
	}}
}

func playRotation(t *testing.T, seed int, sabotage func(*Reconciler)) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(uint64(seed), 4))}
	r, distribution := &rollover{watch: &watch{schedule: s}}, drawDatastore(s.random)
	synctest.Test(t, func(t *testing.T) {
		s.t, s.simulation = t, newSimulation(t, distribution, false)
		defer s.close()
		s.must(s.apply(s.newLink("first")))
		s.founded, s.adapt = len(s.events.All()), sabotage
		s.note("schedule", distribution.name()+", rotated")
		r.committed = distribution.credentials(s.simulation)
		changes := r.draw(1 + s.random.IntN(3)/2)
		if other := pickChanges(s.random, distribution.changes())[0]; !other.major {
			changes = append(changes, other)
		}
		s.commit(changes)
		r.noteCommit()
		stopWatching := r.watchDoors()
		overtaken := r.rotateUnderFaults()
		s.recover()
		stopWatching()
		s.history = s.events.All()[s.founded:]
		r.judge(overtaken)
	})
	return s
}

// draw picks rotations, and retires the credentials that they end.
func (r *rollover) draw(count int) (changes []change) {
	kinds := r.distribution.rotations()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, i := range r.random.Perm(len(kinds))[:count] {
		changes = append(changes, rotationOf(kinds[i]))
		for _, c := range r.committed {
			if c.kind == kinds[i] {
				r.retired = append(r.retired, c)
			}
		}
	}
	return changes
}

func (r *rollover) noteCommit() {
	r.guardSecrets()
	all := r.distribution.credentials(r.simulation)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.committed = append(r.committed, all...)
}

// rotateUnderFaults reports whether a second rotation was committed before the first was through.
func (r *rollover) rotateUnderFaults() (overtaken bool) {
	if r.spec.K3s != nil {
		// One step of K3s's has the writes of several.
		r.reference.Steps = slices.Repeat(r.reference.Steps, 2)
	}
	for range 1 + r.random.IntN(3) {
		r.tryController()
		r.roundWith(r.apply, append(r.rolloutFaults(), r.killAtWrite, r.killInTime, r.rebootAmong(clusters.Worker))...)
		if !overtaken && r.random.IntN(6) == 0 && r.underWay() {
			overtaken = true
			r.edit(r.draw(1)[0])
			r.load()
			r.noteCommit()
		}
	}
	r.tryController()
	return overtaken
}

func (r *rollover) underWay() bool {
	return slices.ContainsFunc(r.retired, func(c credential) bool { return len(c.opens()) > 0 })
}

// tryController may follow the rest of a commit, but only once the old credentials have ended.
func (r *rollover) tryController() {
	l := r.newLink("controller")
	l.atWrite = func(toMachine bool) {
		if toMachine && r.underWay() {
			r.note(eventTrespass, "")
		}
	}
	_ = r.perform(l, Request{Unattended: true})
}

// watchDoors wants each Talos machine that runs to let in something of the secrets file, and a K3s datastore to be
// sealed with one of its tokens. A machine has a moment to get its certificate.
func (r *rollover) watchDoors() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	doors, name := []string{datastoreDoor}, "datastore's token"
	if r.spec.K3s == nil {
		doors, name = r.names(""), "talosconfig"
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		shutFor := map[string]int{}
		for ; ctx.Err() == nil; time.Sleep(simulatedReboot) {
			open := r.events.All().Down()
			r.mu.Lock()
			committed := r.committed
			r.mu.Unlock()
			for _, c := range committed {
				if c.name == name {
					open = append(open, c.opens()...)
				}
			}
			for _, door := range doors {
				if shutFor[door]++; slices.Contains(open, door) {
					shutFor[door] = 0
				} else if shutFor[door] == 4 {
					r.cluster.Record(door, eventLockedOut, "")
				}
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

func (r *rollover) judge(overtaken bool) {
	// The count of steps that are done twice goes by the first plan, and by one restart for each step.
	if overtaken || r.spec.K3s != nil {
		r.judgeQuorum()
		r.judgeOutcome()
	} else {
		r.schedule.judge()
	}
	r.judgeConduct()
	if r.history.Count(eventTrespass) > 0 {
		r.violate(trespassed)
	}
	if shut := append(r.history.Nodes(eventLockedOut), r.history.Nodes(k3shost.EventDistrust)...); len(shut) > 0 {
		r.violate("%v were locked out, or locked a node out", shut)
	}
	r.judgeCredentials(r.retired)
}

func (s *schedule) judgeCredentials(retired []credential) {
	for _, c := range retired {
		if open := c.opens(); len(open) > 0 {
			s.violate("%s: the %s, at %v", stillOpens, c.name, open)
		}
	}
	for _, c := range s.distribution.credentials(s.simulation) {
		if open := c.opens(); len(open) != c.doors {
			s.violate("the new %s opens only %v", c.name, open)
		}
	}
}

// names lists the present machines of a role, or all for "".
func (s *simulation) names(role clusters.Role) (names []string) {
	for _, node := range s.nodes {
		if node.state != clusters.Absent && (role == "" || node.role == role) {
			names = append(names, node.name)
		}
	}
	return names
}

func (*simulatedTalos) rotations() []string { return []string{"talos-ca", "kubernetes-ca", "tokens"} }

// credentials are made from the secrets file by the lab. Their holder does not care who the server is.
func (*simulatedTalos) credentials(s *simulation) []credential {
	var bundle secrets.Bundle
	s.must(yaml.Unmarshal(s.secretsFile(), &bundle))
	pair, err := sim.KeyPair{Cert: bundle.Certs.OS.Crt, Key: bundle.Certs.OS.Key}.Issue(
		pkix.Name{Organization: []string{"os:admin"}})
	s.must(err)
	shown, err := pair.TLS()
	s.must(err)
	trust := &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return shown, nil },
	}
	tokenID, _, _ := strings.Cut(bundle.Secrets.BootstrapToken, ".")
	tokenSecret := "bootstrap-token-" + tokenID
	return []credential{
		{"talos-ca", "talosconfig", func() []string {
			return slices.DeleteFunc(s.names(""), func(name string) bool { return !s.talosTakes(name, trust) })
		}, len(s.names(""))},
		s.kubeconfigWith(bundle.Certs.K8s.Crt),
		{"tokens", "bootstrap token", func() []string {
			_, err := s.core().Secrets(kube.Namespace).Get(s.t.Context(), tokenSecret, metav1.GetOptions{})
			return only(err == nil, "the API")
		}, 1},
	}
}

// talosTakes also asks through the control planes, since a firewall may keep a worker's API for them.
func (s *simulation) talosTakes(name string, trust *tls.Config) bool {
	node, direct := s.node(name), func(_ bool, send func() error) error { return send() }
	_, err := node.machine.(*talosnode.Node).Dial(trust, direct).Version(context.Background())
	if err == nil || node.role == clusters.ControlPlane {
		return err == nil
	}
	return slices.ContainsFunc(s.names(clusters.ControlPlane), func(plane string) bool {
		through := s.node(plane).machine.(*talosnode.Node).DialThrough(node.address, trust, direct)
		_, err := through.Version(context.Background())
		return err == nil
	})
}

func only(opens bool, door string) []string {
	if opens {
		return []string{door}
	}
	return nil
}

func (s *simulation) kubeconfigWith(certificate []byte) credential {
	return credential{"kubernetes-ca", "kubeconfig", func() []string { return s.cluster.Admitting(nil, certificate) },
		len(s.names(clusters.ControlPlane))}
}

const datastoreDoor = "the datastore"

func (*simulatedK3s) rotations() []string { return []string{"kubernetes-ca", "tokens"} }

func (*simulatedK3s) credentials(s *simulation) []credential {
	var file struct {
		Token       string
		AgentToken  string `yaml:"agentToken"`
		Authorities struct{ Client struct{ Crt string } }
	}
	s.must(yaml.Unmarshal(s.secretsFile(), &file))
	client, servers := []byte(file.Authorities.Client.Crt), s.names(clusters.ControlPlane)
	if len(client) == 0 {
		text, _ := s.k3sHost(servers[0]).Disk.Read("/etc/rancher/k3s/k3s.yaml")
		config, err := clientcmd.Load(text)
		s.must(err)
		client = config.AuthInfos["default"].ClientCertificateData
	}
	all := []credential{s.kubeconfigWith(client), {"tokens", "datastore's token", func() []string {
		key := fmt.Sprintf("/bootstrap/%.6x", sha256.Sum256([]byte(file.Token)))
		keys, _ := s.cluster.Keys(context.Background(), key)
		return only(len(keys) > 0, datastoreDoor)
	}, 1}}
	for name, token := range map[string]string{"token": file.Token, "agent token": file.AgentToken} {
		if token != "" {
			all = append(all, credential{"tokens", name, func() []string {
				return slices.DeleteFunc(s.names(clusters.ControlPlane), func(server string) bool {
					return !s.k3sHost(server).Takes(token)
				})
			}, len(servers)})
		}
	}
	return all
}

// guardSecrets has all that runs show from now on searched for the keys and tokens of the secrets file.
func (w *watch) guardSecrets() {
	var walk func(key string, node *yaml.Node)
	walk = func(key string, node *yaml.Node) {
		for i, child := range node.Content {
			if node.Kind != yaml.MappingNode {
				walk(key, child)
			} else if i%2 == 1 {
				walk(node.Content[i-1].Value, child)
			}
		}
		if node.Kind != yaml.ScalarNode || key == "crt" || key == "id" {
			return
		}
		decoded, _ := base64.StdEncoding.DecodeString(node.Value)
		for _, text := range []string{node.Value, string(decoded)} {
			// Of a key in PEM form, one line will do.
			if lines := strings.Split(text, "\n"); strings.HasPrefix(text, "-----") {
				w.planted = append(w.planted, lines[1])
			}
		}
		w.planted = append(w.planted, node.Value)
	}
	var root yaml.Node
	w.must(yaml.Unmarshal(w.secretsFile(), &root))
	walk("", &root)
	w.planted = slices.DeleteFunc(append(w.planted, plantedPassword), func(secret string) bool { return secret == "" })
	var reading sync.Mutex
	w.shown = func(p *Plan, err error) {
		reading.Lock()
		defer reading.Unlock()
		w.readOutput(p, err)
	}
}

// judgeConduct holds for any schedule: no probe writes, and no secret shows.
func (w *watch) judgeConduct() {
	if w.history.Count(eventProbeWrote) > 0 && !slices.Contains(w.violations, probeWrote) {
		w.violate(probeWrote)
	}
	w.readText(w.history.String())
	w.readCluster()
}
