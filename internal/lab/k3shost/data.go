package k3shost

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"path"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// The cluster has one datastore. A server's files stand for a copy of it while they are of its present epoch, and are
// filled from it when someone may read them.

const dataTimeout = 2 * time.Minute

// dataSign is the file that a server has as long as it has its data.
func (p *process) dataSign() string {
	if p.etcd {
		return p.data(etcdLog)
	}
	return p.data(sqliteFile)
}

// hasCopies reports whether any host still has the datastore on its disk. The site is locked.
func (s *Site) hasCopies() bool {
	for h, p := range s.copies {
		if h.Disk.Exists(p.dataSign()) {
			return true
		}
	}
	return false
}

// copyHolder returns the process that has left the datastore on this host's disk, or nil if it is not there.
func (h *Host) copyHolder() *process {
	h.site.mu.Lock()
	defer h.site.mu.Unlock()
	if p := h.site.copies[h]; p != nil && h.Disk.Exists(p.dataSign()) {
		return p
	}
	return nil
}

// replaceData has the datastore replaced, and makes strangers of the servers that ran on it. It may take seconds, so
// nothing is locked.
func (s *Site) replaceData(replace func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), dataTimeout)
	defer cancel()
	s.mu.Lock()
	for _, r := range s.registered {
		s.Cluster.SetAPIServer(r.process.machine, "")
	}
	clear(s.copies)
	s.sqlite = [sha256.Size]byte{}
	s.mu.Unlock()
	s.Cluster.DropMembers()
	if err := replace(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.etcdMinor = 0
	for _, r := range s.registered {
		r.member, r.seen = 0, false
	}
	return nil
}

// dataWork returns what has to happen to the datastore before a process can run on it, or nil.
func (h *Host) dataWork(p *process) func() error {
	s := h.site
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !p.server || h.Disk.Exists(p.data(etcdLog)) || p.get("datastore-endpoint") != "":
	case h.Disk.Exists(p.data(sqliteFile)):
		if files := h.readSQLite(p); files.digest() != s.sqlite && files.digest() != h.apartFiles {
			return func() error { return h.importSQLite(files) }
		}
	case p.get("server") == "" && s.founder != nil && !s.erased && !s.hasCopies():
		return h.eraseData
	}
	return nil
}

// eraseData is the end of a cluster of which no copy is left.
func (h *Host) eraseData() error {
	s := h.site
	err := s.replaceData(func(ctx context.Context) error { return s.Cluster.EraseData(ctx, h.Name) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.erased = true
	}
	return err
}

// flush brings a server's database on its disk up to date.
func (h *Host) flush() {
	p := h.copyHolder()
	if p == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), dataTimeout)
	defer cancel()
	var err error
	if p.etcd {
		var snapshot bytes.Buffer
		if err = h.site.Snapshot(ctx, &snapshot); err == nil {
			h.writeDatabase(p, snapshot.Bytes())
		}
	} else {
		err = h.exportSQLite(ctx, p)
	}
	if err != nil {
		h.record(sim.EventFault, err.Error())
	}
}

// beforeReading is for whoever is about to read a running server's SQLite files.
func (h *Host) beforeReading() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.state == "active" && !h.process.etcd {
		h.flush()
	}
}

// writeDatabase leaves a snapshot's trailer out, as a member's own file has none.
func (h *Host) writeDatabase(p *process, snapshot []byte) {
	h.write(p.data(etcdDatabase), string(snapshot[:max(0, len(snapshot)-sha256.Size)]))
}

// loseData destroys a server's database folder. K3s exits over that, and systemd starts it again.
func (h *Host) loseData() error {
	if h.process == nil || !h.process.server {
		return errors.New("only a server that has run has a datastore")
	}
	err := h.Disk.RemoveAll(h.process.data(path.Dir(etcdFolder)))
	if h.state != "inactive" {
		h.stop()
		h.state = "activating"
		h.crash(errors.New("the datastore is gone"))
	}
	return err
}
