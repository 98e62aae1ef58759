package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

const (
	surveyTimeout = 30 * time.Second

	nodePassword = "/etc/rancher/node/password"
)

// The places in the data folder.
const (
	// etcdDir is K3s's own sign of a member. The folders above it are on every server.
	etcdDir = "server/db/etcd/member/wal"
	// tombstone is left by a member that has been removed.
	tombstone   = "server/db/etcd/tombstone"
	sqliteFile  = "server/db/state.db"
	serverToken = "server/token"
	clusterCA   = "agent/server-ca.crt"
)

// survey is a host at one moment.
type survey struct {
	files host.Files
	facts host.Facts
	// unit is the one that the host has, or else the one that it should get.
	unit      k3sconf.Unit
	installed bool
	status    host.Status
	config    config
	// addresses is nil if they were not asked for, or the host cannot tell.
	addresses []host.Address
	// cluster is the one that a server's own API server belongs to, if that answers.
	cluster host.Cluster
	// updaters are the units that reboot the host by themselves.
	updaters []string
	// open is the step that has begun on the host, and last the one that was seen through.
	open, last *journal
	// newTokens and newAuthorities are the marks of a rotation that has begun on the host.
	newTokens, newAuthorities *rotationMark
	// restarts is true of a host as a plan's rotation leaves it, freshly started on its files.
	restarts bool
}

// surveyHost reads a host in two rounds. The unit and the data folder are guesses.
func surveyHost(ctx context.Context, h host.Host, unit k3sconf.Unit, dataDir string) (s *survey, err error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	asked := surveyPaths(dataDir)
	s = &survey{unit: unit}
	if s.files, err = h.Read(ctx, asked); err != nil {
		return nil, err
	}
	for _, candidate := range append([]k3sconf.Unit{unit}, k3sconf.Units...) {
		if _, s.installed = s.files[candidate.File()]; s.installed {
			s.unit = candidate
			break
		}
	}
	s.config = parseConfig(s.files, s.unit)
	if !s.installed && dataDir != k3sconf.DataDir {
		s.config.settings["data-dir"] = []string{dataDir}
	}
	if err := s.readRest(ctx, h, asked); err != nil {
		return nil, err
	}
	if s.open, err = readJournal(s.files, openJournal); err != nil {
		return nil, err
	}
	var failures [3]error
	s.last, failures[0] = readJournal(s.files, lastJournal)
	s.newTokens, failures[1] = readRotationMark(s.files, tokensMark)
	s.newAuthorities, failures[2] = readRotationMark(s.files, authoritiesMark)
	return s, cmp.Or(failures[:]...)
}

func surveyPaths(dataDir string) []string {
	paths := append(dataPaths(dataDir),
		k3sconf.ConfigFile, k3sconf.DropInDir, k3sconf.RegistriesFile, k3sconf.TokenFile, k3sconf.AgentTokenFile,
		k3sconf.Kubeconfig, openJournal, lastJournal)
	for _, unit := range k3sconf.Units {
		paths = append(append(paths, unit.File(), unit.DropInDir()), unit.EnvFiles()...)
	}
	return slices.Concat(paths, rotationFiles, updaterPaths())
}

func dataPaths(dataDir string) []string {
	paths := []string{k3sconf.KubeletDir(dataDir)}
	secrets := []string{serverToken, serverPasswords, clusterCA, agentClientCA}
	for _, name := range slices.Concat(secrets, bundleFiles, serverLeaves, agentLeaves) {
		paths = append(paths, path.Join(dataDir, name))
	}
	return paths
}

// readRest reads what only the config tells the place of.
func (s *survey) readRest(ctx context.Context, h host.Host, asked []string) error {
	more := slices.Concat(dataPaths(s.config.settings.DataDir()), s.config.tokenFiles, []string{s.config.kubeconfig()})
	more = slices.DeleteFunc(more, func(name string) bool { return !path.IsAbs(name) || slices.Contains(asked, name) })
	tested := append(s.binaryFolders(), s.data(etcdDir), s.data(sqliteFile), s.data(tombstone), s.vendorUnit())

	var files host.Files
	var failures [5]error
	var reads parallel.Group
	reads.Go(func() { s.facts, failures[0] = h.Inspect(ctx, s.config.binary, tested) })
	reads.Go(func() { s.status, failures[1] = h.Status(ctx, string(s.unit), s.config.binary, s.config.kubeconfig()) })
	reads.Go(func() { s.updaters, failures[3] = s.activeUpdaters(ctx, h) })
	if s.config.server {
		reads.Go(func() { s.cluster, failures[4] = h.Cluster(ctx, s.config.binary, s.config.kubeconfig()) })
	}
	if len(more) > 0 {
		files, failures[2] = h.Read(ctx, more)
	}
	reads.Wait()
	if len(files) > 0 && s.installed {
		maps.Copy(s.files, files)
		s.config = parseConfig(s.files, s.unit)
	}
	return cmp.Or(failures[:]...)
}

func (s *survey) data(name string) string { return path.Join(s.config.settings.DataDir(), name) }

func (s *survey) hasEtcd() bool   { return s.facts.Exists[s.data(etcdDir)] }
func (s *survey) hasSQLite() bool { return !s.hasEtcd() && s.facts.Exists[s.data(sqliteFile)] }

// joined reports whether the host holds any cluster's data.
func (s *survey) joined() bool {
	if s.config.server && !s.config.externalDatastore() {
		return s.hasEtcd() || s.hasSQLite()
	}
	return s.hasEtcd() || s.hasSQLite() || len(s.files[s.data(clusterCA)]) > 0
}

func (s *survey) stopped() bool {
	return !s.status.Busy && (s.status.State == "inactive" || s.status.State == "failed")
}

// blank is also true of a host that was wiped and kept its unit.
func (s *survey) blank() bool {
	return !s.joined() && (!s.installed || s.stopped())
}

// name is what the host's Node is called.
func (s *survey) name() string {
	return cmp.Or(s.config.settings.Get("node-name"), strings.ToLower(s.facts.Hostname))
}

// clusterToken is the token that a server's datastore is encrypted with.
func (s *survey) clusterToken() string {
	return k3sconf.Password(string(s.files[s.data(serverToken)]))
}

func (s *survey) vendorUnit() string { return vendorUnits + string(s.unit) }

// unmanageable says why the host's K3s is none that we can take over, or is nil.
func (s *survey) unmanageable() error {
	switch {
	case !s.installed && s.joined() && s.facts.Exists[s.vendorUnit()]:
		return fmt.Errorf("its K3s is part of its image or of a package; to manage it, copy %s to %s",
			s.vendorUnit(), s.unit.File())
	case !s.installed && s.joined():
		return fmt.Errorf("it has K3s data in %s, and no K3s unit in /etc/systemd/system", s.data(""))
	case !s.installed:
		return nil
	case !s.config.startsK3s():
		return fmt.Errorf(`%s does not start K3s as "/path/to/k3s server" or "/path/to/k3s agent"`, s.unit)
	case s.config.settings.Get("config") != "" && s.config.settings.Get("config") != k3sconf.ConfigFile,
		serviceOf(s.files, s.unit).Env["K3S_CONFIG_FILE"] != "":
		return errors.New("its K3s reads a config other than " + k3sconf.ConfigFile)
	}
	return nil
}

// foreign lists the files that shape the node's K3s and are other people's.
func (s *survey) foreign() []string {
	dataDir := s.config.settings.DataDir()
	names := slices.Concat(configDropIns(s.files), inDir(s.files, s.unit.DropInDir(), ".conf"),
		s.unit.EnvFiles(), inDir(s.files, k3sconf.KubeletDir(dataDir), ".conf"))
	ours := []string{
		k3sconf.EnrollmentFile, s.unit.EnvFile(), k3sconf.KubeletFile(dataDir), removalGuard(s.unit),
		restoreGuard(s.unit),
		// K3s writes this one at each start.
		k3sconf.KubeletDir(dataDir) + "00-k3s-defaults.conf",
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return len(s.files[name]) == 0 || slices.Contains(ours, name)
	})
}

// own is the config without other people's files.
func (s *survey) own(files host.Files) config {
	files = maps.Clone(files)
	for _, name := range s.foreign() {
		delete(files, name)
	}
	return parseConfig(files, s.unit)
}

func bootOf(status host.Status) string { return status.BootID + "/" + status.Invocation }

// problemOf says why a unit is not healthy, or "".
func problemOf(unit k3sconf.Unit, server bool, status host.Status) string {
	switch {
	case status.State != "active":
		return fmt.Sprintf("%s is %s", unit, status.State)
	case status.Busy:
		return fmt.Sprintf("%s is about to restart", unit)
	case server && !status.Ready:
		return "its API server or datastore is not ready"
	}
	return ""
}

// problem is problemOf, with the cause where the host's files tell it.
func (s *survey) problem() string {
	problem := problemOf(s.unit, s.config.server, s.status)
	if problem == "" {
		return ""
	}
	if s.facts.Exists[s.data(tombstone)] {
		return "it has been removed from etcd; remove it with state: absent, and add it anew"
	}
	if first, lapsed := s.lapsed(); lapsed {
		return "its certificates " + first.fate()
	}
	return problem
}

func isIP(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}
