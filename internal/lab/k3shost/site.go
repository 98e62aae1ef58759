// Package k3shost simulates hosts that run K3s. A host has a file tree, and a stand-in for
// systemd and for K3s that reads it. It is reached over real SSH with a real shell, or in process.
// Only the first kind listens, on loopback, and keeps its tree in a folder that it is given.
package k3shost

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// Site is what the hosts of one cluster share. Set its exported fields before the first NewHost.
type Site struct {
	Cluster *sim.Cluster
	// RebootTime is about how long K3s takes to start.
	RebootTime time.Duration
	// CA signs the hosts' certificates. The servers' kubeconfig has the name and the key of Admin.
	CA, Admin sim.KeyPair
	Snapshot  func(context.Context, io.Writer) error
	// CorruptReleases, if set, carries out sim.BadChecksum.
	CorruptReleases func(bool) error

	mu sync.Mutex
	// founder is the config of the server that started last. Joiners are checked against it.
	founder *process
	founded time.Time
	// copies holds the process with which each host has last had the datastore's present data.
	copies map[*Host]*process
	// sqlite is the digest of the SQLite files that stand for that data.
	sqlite [sha256.Size]byte
	// erased is true from the loss of all copies to the next founding or restore.
	erased bool
	// since is the epoch of the data in which each host was first a server.
	since map[string]int
	// etcdMinor is the version that etcd's members have agreed on.
	etcdMinor int
	// registered holds the hosts by the name of their Node, until that is deleted.
	registered map[string]*registration
	// addresses maps a host's name to its IP address.
	addresses map[string]string
	start     sync.Once
	wake      chan struct{}
	stop      context.CancelFunc
}

// registration is what K3s keeps with a Node.
type registration struct {
	host    *Host
	member  uint64
	process *process
	// seen is true once the Node has existed, so that its absence means a deletion.
	seen bool
}

// Close ends K3s's controllers.
func (s *Site) Close() {
	if s.stop != nil {
		s.stop()
	}
}

func (s *Site) begin() {
	s.start.Do(func() {
		ctx, stop := context.WithCancel(context.Background())
		s.registered, s.wake, s.stop = map[string]*registration{}, make(chan struct{}, 1), stop
		s.addresses, s.copies, s.since = map[string]string{}, map[*Host]*process{}, map[string]int{}
		go s.watch(ctx)
		go s.control(ctx)
	})
}

func (s *Site) poke() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (s *Site) watch(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, s.RebootTime) {
		watcher, err := s.Cluster.Kube.Typed.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		stop := context.AfterFunc(ctx, watcher.Stop)
		s.poke()
		for range watcher.ResultChan() {
			s.poke()
		}
		stop()
	}
}

// control plays K3s's own controllers, which need a serving server.
func (s *Site) control(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		if s.Cluster.Await(ctx, func() bool { return len(s.Cluster.Serving()) > 0 }) == nil && !s.pass(ctx) {
			sleep(ctx, s.RebootTime/5)
			s.poke()
		}
		sleep(ctx, 20*time.Millisecond)
	}
}

func (s *Site) pass(ctx context.Context) (complete bool) {
	epoch := s.Cluster.DataEpoch()
	objects, err := s.Cluster.Kube.Nodes(ctx)
	var changed []*corev1.Node
	s.mu.Lock()
	if err != nil || epoch != s.Cluster.DataEpoch() || len(s.Cluster.Serving()) == 0 {
		s.mu.Unlock()
		return false
	}
	complete = true
	for name, r := range s.registered {
		if object := objects[name]; object != nil {
			r.seen = true
			if s.tend(object, r) {
				changed = append(changed, object)
			}
		} else if r.seen {
			s.removeMember(r)
			if s.deletePassword(name) != nil {
				complete = false
				continue
			}
			delete(s.registered, name)
		}
	}
	s.mu.Unlock()
	for _, object := range changed {
		if _, err := s.Cluster.Kube.Typed.CoreV1().Nodes().Update(ctx, object, metav1.UpdateOptions{}); err != nil {
			complete = false
		}
	}
	return complete
}

func (s *Site) removeMember(r *registration) {
	if s.Cluster.RemoveMember(r.member) {
		// A host takes its own lock before the site's.
		go r.host.expel(r.member)
	}
}

// tend does to a Node what K3s does at each start, and answers a request to leave etcd.
func (s *Site) tend(object *corev1.Node, r *registration) (changed bool) {
	labels, annotations := maps.Clone(object.Labels), maps.Clone(object.Annotations)
	if object.Annotations[startedAnnotation] != r.process.invocation {
		for key, value := range r.process.labels() {
			metav1.SetMetaDataLabel(&object.ObjectMeta, key, value)
		}
	}
	for key, value := range r.process.annotations() {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, value)
	}
	if r.member != 0 && object.Annotations["etcd.k3s.cattle.io/remove"] == "true" {
		etcd := s.Cluster.Etcd()
		if _, still := etcd.Member(r.member); !still || len(etcd.Members) > 1 {
			s.removeMember(r)
			s.Cluster.SetAPIServer(r.process.machine, "")
			object.Annotations["etcd.k3s.cattle.io/removed-node-name"] = object.Name
		}
	}
	return !maps.Equal(labels, object.Labels) || !maps.Equal(annotations, object.Annotations)
}

// startedAnnotation is the lab's own. It lets labels be set once for each start, as K3s does.
const startedAnnotation = "lab.example.test/started"

func (p *process) annotations() map[string]string {
	args, _ := json.Marshal(p.args())
	annotations := map[string]string{"k3s.io/node-args": string(args), startedAnnotation: p.invocation}
	if p.etcd {
		annotations["etcd.k3s.cattle.io/node-address"] = p.address
	}
	return annotations
}
