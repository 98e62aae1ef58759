package k3shost

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const resetFlag = "server/db/reset-flag"

// withoutUnit is a host's disk as a command sees it that does not run under K3s's unit.
type withoutUnit struct {
	Disk
	binary string
	env    []byte
}

const noUnit = "none.service"

func (d withoutUnit) Read(name string) ([]byte, bool) {
	switch path.Base(name) {
	case noUnit:
		return []byte("ExecStart=" + d.binary + " server"), true
	case noUnit + ".env":
		return d.env, true
	}
	return d.Disk.Read(name)
}

// reset plays "k3s server --cluster-reset", which leaves this server as etcd's only member. env is in the form of an
// environment file.
func (h *Host) reset(words []string, env []byte) error {
	binary := words[0]
	if !path.IsAbs(binary) {
		binary = "/usr/local/bin/k3s"
	}
	p, err := readProcess(withoutUnit{h.Disk, binary, env}, noUnit)
	if err != nil {
		return err
	}
	p.machine = h.Name
	p.addCommandLine(words)
	if err := h.checkReset(p); err != nil {
		return err
	}
	if name := p.get("cluster-reset-restore-path"); name != "" {
		return h.restoreSnapshot(p, name)
	}
	if h.Disk.Exists(p.data(resetFlag)) {
		return errors.New("the membership was reset before, and K3s has not started since")
	}
	if h.copyHolder() == nil {
		return errors.New("the lab simulates a reset only on the cluster's present data")
	}
	for _, member := range h.site.Cluster.Etcd().Members {
		if member.ID != h.memberOnDisk(p) {
			h.site.Cluster.RemoveMember(member.ID)
		}
	}
	h.write(p.data(resetFlag), "")
	h.write(p.data(memberAddress), p.address)
	return nil
}

func (h *Host) checkReset(p *process) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	restores := p.get("cluster-reset-restore-path") != ""
	switch {
	case p.get("server") != "":
		return errors.New("a reset is refused while a server to join is set")
	case restores && p.get("token") == "" && !h.Disk.Exists(p.data("server/token")):
		// A token-file does not count here.
		return errors.New("server/token does not exist, and no token was passed")
	case h.state != "inactive":
		return errors.New("the address is already in use")
	case restores && p.get("etcd-s3") == "true":
		return errors.New("failed to initialize S3 client")
	}
	if stored, _ := h.Disk.Read(p.data("server/token")); p.token == "" {
		p.token = strings.TrimSpace(string(stored))
	}
	h.site.mu.Lock()
	defer h.site.mu.Unlock()
	return errors.Join(p.check(), ignoreWait(h.checkAddresses(p)))
}

// ignoreWait drops what only keeps a start waiting: a reset makes the member anew, at whatever address.
func ignoreWait(err error) error {
	if errors.Is(err, errNotYet) {
		return nil
	}
	return err
}

func (h *Host) restoreSnapshot(p *process, name string) error {
	s := h.site
	if !path.IsAbs(name) {
		name = p.data("server/" + name)
	}
	snapshot, found := h.Disk.Read(name)
	if !found {
		return errors.New("the snapshot's path does not exist")
	}
	// The former data moves before the snapshot is looked at.
	h.write(p.data(etcdFolder+"/name"), h.Name)
	old := fmt.Sprint(etcdFolder, "-old-", time.Now().Unix())
	if err := h.Disk.Rename(p.data(etcdFolder), p.data(old)); err != nil {
		return err
	}
	if _, _, err := sim.ReadSnapshot(snapshot, false); err != nil {
		return err
	}
	err := s.replaceData(func(ctx context.Context) error { return s.Cluster.RestoreData(ctx, h.Name, snapshot, false) })
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	p.etcd, s.erased, s.copies[h] = true, false, p
	h.joinEtcd(p)
	s.Cluster.SetMemberUp(h.member, false)
	h.writeDatabase(p, snapshot)
	h.write(p.data(resetFlag), "")
	return h.reloadBootstrap(p)
}
