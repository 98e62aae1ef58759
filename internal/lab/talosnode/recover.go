package talosnode

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// The events of a recovery.
const (
	EventUpload        = "snapshot-upload"
	EventRecover       = "etcd-recover"
	EventRecoverFailed = "etcd-recover-failed"
)

// joinTimeout is how long an empty control plane looks for an etcd to join.
const joinTimeout = 30 * time.Minute

// recovery is what a machine keeps in /var for one.
type recovery struct {
	upload []byte
	// halfWritten is a database in etcd's folder that has no log beside it, so that no etcd starts on it.
	halfWritten []byte
	// brokenVar is true for a filesystem that gives errors where etcd has its data.
	brokenVar bool
}

// copies knows which of etcd's members have lost their data, and what a snapshot holds that only the site models.
type copies struct {
	mu    sync.Mutex
	wiped map[uint64]bool
	// outdated holds the members that there were before a recovery.
	outdated []uint64
	taken    map[[sha256.Size]byte]contents
}

type contents struct {
	providers map[string]bool
	minor     int
}

// snapshot returns the database, followed by its SHA-256.
func (s *Site) snapshot(ctx context.Context) ([]byte, error) {
	var snapshot bytes.Buffer
	if err := s.Snapshot(ctx, &snapshot); err != nil {
		return nil, err
	}
	var held contents
	s.secrets.mu.Lock()
	held.providers = maps.Clone(s.secrets.written)
	s.secrets.mu.Unlock()
	s.storage.mu.Lock()
	held.minor = s.storage.minor
	s.storage.mu.Unlock()

	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	if s.copies.taken == nil {
		s.copies.taken = map[[sha256.Size]byte]contents{}
	}
	s.copies.taken[sha256.Sum256(snapshot.Bytes())] = held
	return snapshot.Bytes(), nil
}

// loseCopy reports whether the member had the last copy of the data. No member is left then.
func (s *Site) loseCopy(member uint64) (last bool) {
	s.joining.Lock()
	defer s.joining.Unlock()
	etcd := s.Cluster.Etcd()
	if _, listed := etcd.Member(member); !listed {
		return false
	}
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	if s.copies.wiped == nil {
		s.copies.wiped = map[uint64]bool{}
	}
	s.copies.wiped[member] = true
	if slices.ContainsFunc(etcd.Members, func(m sim.Member) bool { return m.Started() && !s.copies.wiped[m.ID] }) {
		return false
	}
	s.Cluster.DropMembers()
	s.inventory.Clear()
	return true
}

func (machineAPI) EtcdRecover(stream grpc.ClientStreamingServer[common.Data, machine.EtcdRecoverResponse]) error {
	keep := func(upload []byte) error {
		_, err := answer(stream.Context(), func(n *Node) (bool, error) {
			switch {
			case !n.boot.started:
				return false, status.Error(codes.FailedPrecondition, "etcd service is not ready for recovery yet")
			case !n.boot.active.controlPlane():
				return false, status.Error(codes.Unimplemented, "etcd recover is only available on control plane nodes")
			case upload != nil:
				n.record(EventUpload, "")
			}
			n.upload = upload
			return true, nil
		})
		return err
	}
	// The file is emptied at once, and nothing in it is checked.
	if err := keep(nil); err != nil {
		return err
	}
	upload := []byte{}
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		upload = append(upload, chunk.Bytes...)
	}
	if err := keep(upload); err != nil {
		return err
	}
	return stream.SendAndClose(&machine.EtcdRecoverResponse{Messages: []*machine.EtcdRecover{{}}})
}

// recoverEtcd follows a Bootstrap that has long been answered. It opens the upload, copies it into etcd's folder, and
// only then checks its hash.
func (n *Node) recoverEtcd(skipHash bool) {
	b, upload := n.boot, n.upload
	fail := func(reason string) {
		n.record(EventRecoverFailed, reason)
		n.failEtcd(reason)
	}
	if n.holdsData() {
		fail("error recovering from the snapshot: data-dir \"/var/lib/etcd\" not empty or could not be read")
		return
	}
	if _, _, err := sim.ReadSnapshot(upload, true); err != nil {
		fail("error verifying snapshot: " + err.Error())
		return
	}
	n.halfWritten = upload
	_, _, err := sim.ReadSnapshot(upload, skipHash)
	if n.faults[sim.FullDisk] {
		err = errors.New("no space left on device")
	}
	if err != nil {
		fail("error recovering from the snapshot: " + err.Error())
		return
	}
	n.after(n.site.moment(), func() {
		if n.site.Cluster.Etcd().Leader != 0 {
			n.record("split-brain", "")
			n.recovery, n.member = recovery{}, strayMember
			return
		}
		go func() {
			err := n.site.Cluster.RestoreData(b.ctx, n.machine, upload, skipHash)
			n.during(b, func() {
				if err != nil {
					fail("error recovering from the snapshot: " + err.Error())
				} else {
					n.refound(upload)
				}
			})
		}()
	})
}

// refound makes the machine the only member. Any other that still has data keeps a membership that nobody knows.
func (n *Node) refound(snapshot []byte) {
	s := n.site
	s.joining.Lock()
	defer s.joining.Unlock()
	n.record(EventRecover, "")
	s.copies.mu.Lock()
	for _, member := range s.Cluster.Etcd().Members {
		s.copies.outdated = append(s.copies.outdated, member.ID)
	}
	held := s.copies.taken[sha256.Sum256(snapshot)]
	s.copies.mu.Unlock()
	n.recovery, n.member = recovery{}, s.Cluster.Refound(n.name, n.host())
	s.inventory.Clear()
	s.secrets.mu.Lock()
	s.secrets.written = maps.Clone(held.providers)
	s.secrets.mu.Unlock()
	s.storage.mu.Lock()
	s.storage.minor, s.storage.runs, s.storage.downgrading = held.minor, nil, false
	s.storage.mu.Unlock()
}

// outdated reports whether the machine has the data of an etcd that a recovery has replaced.
func (n *Node) outdated() bool {
	n.site.copies.mu.Lock()
	defer n.site.copies.mu.Unlock()
	return slices.Contains(n.site.copies.outdated, n.member)
}

func (n *Node) holdsData() bool { return n.member != 0 || n.halfWritten != nil }

// failEtcd ends the service. Only a Bootstrap or a reboot starts it again.
func (n *Node) failEtcd(reason string) {
	n.boot.noJoin, n.boot.etcd.failed = true, true
	n.boot.services["etcd"].note("Failed", "Failed to run pre stage: "+reason)
}

func (n *Node) giveUpJoining() {
	if n.boot.active.controlPlane() && !n.holdsData() && !n.boot.noJoin && n.boot.etcd.learner == 0 {
		n.failEtcd("failed to build initial etcd cluster: failed to build cluster arguments: timeout")
	}
}
