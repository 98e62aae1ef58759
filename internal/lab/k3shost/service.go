package k3shost

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// service is systemd's view of K3s, and K3s's of itself.
type service struct {
	// enabled starts at boot; unit is the one that was last started.
	enabled, unit string
	state         string
	busy          bool
	invocation    string
	starts        int
	hung          bool
	// restarts counts the starts after an exit, and exited is true between the two.
	restarts int
	exited   bool
	// lifetime, unless it is 0, is how long K3s runs before it exits with lateError.
	lifetime  time.Duration
	lateError error
	// forbidden are the files that keep each unit from starting.
	forbidden map[string][]string
	oneshot   *oneshot

	// process is the latest that came up.
	process *process
	started time.Time
	member  uint64
	// apart is true for a server that has founded a cluster beside the real one.
	apart bool
	// apartFiles is the digest of that cluster's database.
	apartFiles [sha256.Size]byte
	// dataEpoch is the datastore's at that start.
	dataEpoch int
	// refused is true for a server whose kubelet waits, since another machine has its node password.
	refused bool
}

// errNotYet keeps K3s starting, where any other error makes it exit.
var errNotYet = errors.New("not yet")

func (h *Host) restart(unit string) {
	h.record(sim.EventRestart, unit)
	h.stop()
	h.unit, h.state, h.busy = unit, "deactivating", true
	h.after(h.site.RebootTime/10, func() { h.start(unit) })
}

func (h *Host) stop() {
	h.epoch++
	if h.state == "active" {
		h.record(sim.EventDown, "")
		if !h.process.etcd {
			h.flush()
		}
	}
	h.state, h.busy, h.hung, h.restarts, h.exited = "inactive", false, false, 0, false
	h.publish()
}

// halt is a stop after which someone may read etcd's files.
func (h *Host) halt() {
	if h.state != "inactive" && h.process != nil && h.process.etcd {
		h.flush()
	}
	h.stop()
}

func (h *Host) start(unit string) {
	h.starts++
	h.exited = false
	h.log(unit, "Starting "+unit+" - Lightweight Kubernetes...")
	h.unit, h.state, h.busy, h.invocation = unit, "activating", true, fmt.Sprintf("%032x", h.starts)
	if h.hung = h.strikes(sim.Hang); h.hung {
		return
	}
	p, err := readProcess(h.Disk, unit)
	if err == nil {
		h.log(unit, logrus("info", "Starting k3s "+p.version))
		p.machine, p.invocation = h.Name, h.invocation
		err = cmp.Or(h.beforeStart(), p.check())
	}
	h.after(h.site.RebootTime/2, func() { h.comeUp(p, err) })
}

func (h *Host) comeUp(p *process, err error) {
	if err == nil {
		if work := h.dataWork(p); work != nil {
			epoch := h.epoch
			go func() {
				err := work()
				h.mu.Lock()
				defer h.mu.Unlock()
				if h.epoch == epoch && !h.closed {
					h.comeUp(p, err)
				}
			}()
			return
		}
		err = h.enter(p)
	}
	switch {
	case errors.Is(err, errNotYet):
		h.after(h.site.RebootTime/5, func() { h.comeUp(p, nil) })
		return
	case err != nil:
		h.crash(err)
		return
	}
	if h.process != nil && h.process.version != p.version {
		h.record(sim.EventUpgrade, p.version)
	}
	if h.process == nil || h.process.digest != p.digest {
		h.record(sim.EventConfigure, "")
	}
	h.process, h.started, h.state, h.busy = p, time.Now(), "active", false
	h.dataEpoch = h.site.Cluster.DataEpoch()
	h.record(sim.EventUp, "")
	h.log(h.unit, logrus("info", "k3s is up and running"), "Started "+h.unit+" - Lightweight Kubernetes.")
	h.publish()
	h.retryPassword()
	if why := h.lateError; h.lifetime > 0 {
		h.after(h.lifetime, func() {
			h.record(sim.EventDown, "")
			h.state = "activating"
			h.publish()
			h.crash(why)
		})
	}
}

// ExitAfter has K3s exit that long after each further start, though it has told systemd that it is up. 0 ends that.
func (h *Host) ExitAfter(lifetime time.Duration, why string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lifetime, h.lateError = lifetime, errors.New(why)
}

// crash is an exit under Restart=always.
func (h *Host) crash(why error) {
	h.record(EventCrash, why.Error())
	h.logExit(h.unit, why)
	h.busy, h.exited = false, true
	h.after(2*h.site.RebootTime, func() {
		h.restarts++
		h.log(h.unit, fmt.Sprintf("%s: Scheduled restart job, restart counter is at %d.", h.unit, h.restarts))
		h.start(h.unit)
	})
}

// exitCode is that of the unit's process, which systemd forgets as it starts the next.
func (h *Host) exitCode() int {
	if h.exited {
		return 1
	}
	return 0
}

// publish tells the cluster what the host now contributes to it.
func (h *Host) publish() {
	cluster, p := h.site.Cluster, h.process
	if p == nil || h.apart {
		return
	}
	// A server's kubelet asks its own API server, which has other data than the cluster's after a restore elsewhere.
	runs := h.state == "active" && h.reachable() && (!p.server || h.dataEpoch == cluster.DataEpoch())
	_, isMember := cluster.Etcd().Member(h.member)
	serves := runs && p.server && !h.faults[sim.NoEtcd] && (isMember || !p.etcd)
	address := ""
	if serves {
		address = net.JoinHostPort(h.IP, cmp.Or(p.get("https-listen-port"), "6443"))
	}
	cluster.SetMemberUp(h.member, serves)
	cluster.SetAPIServer(h.Name, address)
	if !runs || h.refused || h.faults[sim.NoKubelet] || p.expired() {
		cluster.StopKubelet(p.nodeName())
		return
	}
	cluster.SetKubelet(p.nodeName(), sim.Kubelet{
		Started: h.started, Host: h.IP, Version: p.version, BootID: h.bootID(), OSImage: "Lab Linux",
		BuiltInCNI: h.site.builtInCNI(), Labels: p.labels(), Annotations: p.annotations(), Taints: p.taints(),
		OnlyAtRegistration: true,
	})
}

func (s *Site) builtInCNI() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.founder.get("flannel-backend") != "none"
}

// ready is the answer of the host's own /readyz, to its own kubeconfig.
func (h *Host) ready() bool {
	datastoreWorks := h.apart ||
		!h.faults[sim.EtcdAlarm] && slices.Contains(h.site.Cluster.Serving(), h.Name) && !h.site.peersExpired()
	return h.state == "active" && datastoreWorks && !h.process.expired()
}

// enter founds the cluster, joins it or returns to it, as the disk and the flags decide.
func (h *Host) enter(p *process) error {
	s := h.site
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := h.openEtcd(p); err != nil {
		return err
	}
	hasEtcd, hasSQLite := h.Disk.Exists(p.data(etcdLog)), h.Disk.Exists(p.data(sqliteFile))
	h.member = h.memberOnDisk(p)
	founds := p.server && !hasEtcd && !hasSQLite && p.get("server") == ""
	h.apart = founds && s.founder != nil && !s.erased ||
		!hasEtcd && hasSQLite && h.readSQLite(p).digest() == h.apartFiles
	switch {
	case h.apart:
		return h.foundApart(p, founds)
	case founds:
		h.record(sim.EventBootstrap, "")
		if err := h.makeAuthority(p); err != nil {
			return err
		}
		s.founder, s.founded, s.erased = p, time.Now(), false
	case !p.server || !hasEtcd && !hasSQLite:
		if err := h.mayJoin(p); err != nil {
			return err
		}
	}
	if hasEtcd && h.hasFormerData(p) {
		// Its peers have another cluster ID, so it waits for a quorum for ever.
		return errNotYet
	}
	if err := h.authenticate(p, p.server && (founds || hasEtcd || hasSQLite)); err != nil {
		return err
	}
	if hasEtcd {
		if err := h.resumeEtcd(p); err != nil {
			return err
		}
	}
	p.etcd = p.server && (hasEtcd || p.get("cluster-init") == "true" || p.get("server") != "")
	if p.etcd && !hasEtcd {
		h.joinEtcd(p)
		h.record(sim.EventEtcdJoin, "")
	}
	if err := h.keepSQLite(p, hasSQLite); err != nil {
		return err
	}
	h.settle(p, s.CA)
	h.noteStart(p)
	if p.server {
		// Later joiners are compared with the servers as they now are.
		s.founder, s.copies[h] = p, p
		if _, served := s.since[h.Name]; !served {
			s.since[h.Name] = s.Cluster.DataEpoch()
		}
	}
	r := s.registered[p.nodeName()]
	r.host, r.member, r.process = h, h.member, p
	s.raiseEtcd()
	s.poke()
	return nil
}

func (h *Host) mayJoin(p *process) error {
	s := h.site
	address, err := url.Parse(p.get("server"))
	if err != nil || address.Host == "" {
		return errors.New("--server is required")
	}
	serving := s.Cluster.Serving()
	_, known := h.Disk.Read(p.data("agent/server-ca.crt"))
	// An agent that has been here before remembers all servers, but for those that came with a restore.
	remembers := known && !p.server &&
		slices.ContainsFunc(serving, func(name string) bool { return s.since[name] <= h.dataEpoch })
	namesOne := slices.ContainsFunc(serving, func(name string) bool { return s.addresses[name] == address.Hostname() })
	answers := remembers || (namesOne || address.Hostname() == s.Cluster.VIP) &&
		s.founder != nil && address.Port() == s.founder.supervisorPort()
	members := s.Cluster.Etcd().Members
	switch {
	case len(serving) == 0 || !answers || !h.reachable():
		return errNotYet
	case !p.server:
		return nil
	case len(members) == 0:
		return errors.New("etcd disabled")
	case p.critical() != s.founder.critical():
		return errors.New("critical configuration value mismatch between servers")
	case slices.ContainsFunc(members, func(m sim.Member) bool { return m.Node == h.Name }):
		return errors.New("duplicate node name found")
	case slices.ContainsFunc(members, func(m sim.Member) bool { return !m.Up }):
		return errNotYet
	}
	return nil
}

// authenticate lets a server that needs no other come up whatever its node password is.
func (h *Host) authenticate(p *process, alone bool) error {
	s := h.site
	if err := h.checkStart(p); err != nil {
		return err
	}
	if p.server && h.Disk.Exists(p.data(resetFlag)) {
		if err := cmp.Or(s.deletePassword(p.nodeName()), h.Disk.RemoveAll(p.data(resetFlag))); err != nil {
			return err
		}
	}
	err := h.checkPassword(p)
	if h.refused = err != nil; h.refused && !alone {
		return err
	}
	if s.registered[p.nodeName()] == nil {
		s.registered[p.nodeName()] = &registration{process: p}
	}
	return nil
}

// makeAuthority gives a cluster that is founded in the place of a lost one its own, unless it finds one.
func (h *Host) makeAuthority(p *process) error {
	if !h.site.erased || h.Disk.Exists(p.data(tlsFolder)) {
		return nil
	}
	ca, err := sim.NewCA("another cluster")
	if err == nil {
		h.writeBootstrap(p, firstBootstrap(ca))
	}
	return err
}

// foundApart is what a server without data does that nobody told to join. It keeps the authority that it finds.
func (h *Host) foundApart(p *process, anew bool) (err error) {
	if !anew {
		p.expires, p.credentials = h.process.expires, h.process.credentials
		return nil
	}
	ca := h.site.CA
	if !h.Disk.Exists(p.data("server/tls")) {
		if ca, err = sim.NewCA("another cluster"); err != nil {
			return err
		}
	}
	h.record(sim.EventBootstrap, "a second cluster")
	h.settle(p, ca)
	h.writeToken(p, password(p.token))
	h.apartFiles, err = h.writeSQLite(p, map[string][]byte{"/lab/apart": []byte(h.invocation)})
	return err
}

// settle writes what K3s leaves on a host.
func (h *Host) settle(p *process, ca sim.KeyPair) {
	h.write(p.data("agent/etc/kubelet.conf.d/00-k3s-defaults.conf"), "kind: KubeletConfiguration\n")
	h.renew(p, ca)
}
