package k3shost

import (
	"errors"
	"fmt"
	"strconv"
)

const (
	etcdFolder = "server/db/etcd"
	// etcdLog holds the member's ID, in the lab.
	etcdLog = etcdFolder + "/member/wal/0.wal"
	// etcdEpoch stands for the cluster's ID, which each restore changes.
	etcdEpoch    = etcdFolder + "/member/lab-epoch"
	etcdDatabase = etcdFolder + "/member/snap/db"
	tombstone    = etcdFolder + "/tombstone"
)

var errRemoved = errors.New("this node has been removed from the cluster")

type release struct{ minor, patch, build int }

func releaseOf(version string) (r release) {
	// A release candidate has no build, which then stays 0.
	_, _ = fmt.Sscanf(version, "v1.%d.%d+k3s%d", &r.minor, &r.patch, &r.build)
	return r
}

// etcdMinor is the x in the etcd 3.x that a release embeds.
func (r release) etcdMinor() int {
	switch {
	case r.minor >= 37:
		return 7
	case r.minor >= 34:
		return 6
	}
	return 5
}

// openEtcd is what a server does before it looks at its datastore, whichever that is.
func (h *Host) openEtcd(p *process) error {
	if !p.server {
		return nil
	}
	if h.Disk.Exists(p.data(tombstone)) {
		// Only the third builds of January 2026 go on with no server to join.
		if p.get("server") == "" && releaseOf(p.version).build != 3 {
			return errors.New("there is a tombstone, and no server to join")
		}
		if err := h.Disk.RemoveAll(p.data(etcdFolder)); err != nil {
			return err
		}
	}
	h.write(p.data(etcdFolder+"/name"), h.Name)
	return nil
}

// resumeEtcd fails where a member's etcd would not start on its data.
func (h *Host) resumeEtcd(p *process) error {
	if _, still := h.site.Cluster.Etcd().Member(h.member); !still {
		h.write(p.data(tombstone), "")
		return errRemoved
	}
	if releaseOf(p.version).etcdMinor() < h.site.etcdMinor {
		return errors.New("invalid downgrade of etcd")
	}
	return nil
}

func (h *Host) joinEtcd(p *process) {
	h.member = h.site.Cluster.AddMember(h.Name, h.IP, false)
	h.write(p.data(etcdLog), strconv.FormatUint(h.member, 10))
	h.write(p.data(etcdEpoch), strconv.Itoa(h.site.Cluster.DataEpoch()))
}

func (h *Host) memberOnDisk(p *process) uint64 {
	text, _ := h.Disk.Read(p.data(etcdLog))
	member, _ := strconv.ParseUint(string(text), 10, 64)
	return member
}

// hasFormerData reports whether a member's data is from before the cluster's was replaced.
func (h *Host) hasFormerData(p *process) bool {
	epoch, _ := h.Disk.Read(p.data(etcdEpoch))
	return string(epoch) != strconv.Itoa(h.site.Cluster.DataEpoch())
}

// raiseEtcd moves the cluster's version up once every member has run the next one.
func (s *Site) raiseEtcd() {
	etcd, lowest := s.Cluster.Etcd(), 0
	for _, r := range s.registered {
		minor := releaseOf(r.process.version).etcdMinor()
		if _, still := etcd.Member(r.member); still && (lowest == 0 || minor < lowest) {
			lowest = minor
		}
	}
	s.etcdMinor = max(s.etcdMinor, lowest)
}

// expel ends a server that learns of its member's removal. It leaves a tombstone, and systemd starts it again.
func (h *Host) expel(member uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if member != 0 && h.member == member && h.state == "active" && h.reachable() {
		h.write(h.process.data(tombstone), "")
		h.stop()
		h.state = "activating"
		h.crash(errRemoved)
	}
}
