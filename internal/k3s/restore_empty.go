package k3s

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// More places in the data folder.
const (
	databaseDir  = "server/db"
	etcdRoot     = databaseDir + "/etcd"
	etcdDatabase = etcdRoot + "/member/snap/db"
	// resetFlag is there from a reset to the next start.
	resetFlag = databaseDir + "/reset-flag"
	// asidePrefix begins the folder in which a restore keeps a host's former data. It is on the database's own disk,
	// so that a move there needs no room.
	asidePrefix = databaseDir + "/before-restore-"
)

// agentTrust is what ties a node to the authorities that it has met. K3s fetches it anew at a start.
var agentTrust = append([]string{clusterCA, agentClientCA}, agentLeaves...)

// stamp is the time, in a form that sorts and fits in a file's name.
func stamp() string { return time.Now().UTC().Format("20060102T150405.000Z") }

// restoreGuard keeps a server from starting while it exists. Without data, K3s would found an empty cluster.
func restoreGuard(unit k3sconf.Unit) string { return unit.DropInDir() + "gitopsctl-restore.conf" }

// do carries out operations that can be repeated.
func (r *restoration) do(ctx context.Context, run driver.Run, o *observed, ops ...host.Op) error {
	defer o.latest.Store(nil)
	defer r.node(o.Name).latest.Store(nil)
	return o.insist(ctx, run, func(ctx context.Context) error { return o.host.Do(ctx, ops) })
}

func (r *restoration) stopTask(o *observed) driver.Task {
	task := r.taskOn(o, plan.Stop)
	task.Summary = "stop K3s, and keep it from starting; its containers go on running"
	task.Run = func(ctx context.Context, run driver.Run) error {
		unit := o.survey.unit
		if err := o.forbidStart(ctx, run, restoreGuard(unit), restoreGuard(unit)); err != nil {
			return err
		}
		if err := r.endReset(ctx, run, o); err != nil {
			return err
		}
		return r.do(ctx, run, o, unitOp(host.Disable, unit))
	}
	return task
}

func (r *restoration) salvageTask(o *observed) driver.Task {
	task := r.taskOn(o, plan.Salvage)
	task.Summary = "keep its database as a snapshot"
	task.Run = func(ctx context.Context, run driver.Run) error {
		s := o.survey
		file, take := s.data(sqliteFile), o.takeSQLite
		if s.hasEtcd() {
			file, take = s.data(etcdDatabase), o.takeEtcd
		}
		facts, err := o.host.Inspect(ctx, "", []string{file})
		if err == nil && !facts.Exists[file] {
			run.Say(file + " is missing, so there is nothing to keep")
			return nil
		}
		if err == nil {
			err = r.Salvage(ctx, run, o.Name, func(to io.Writer) error { return take(ctx, to) })
		}
		if err != nil {
			return fmt.Errorf("K3s is stopped and its data is untouched, but %s could not be saved: %w", file, err)
		}
		return nil
	}
	return task
}

// takeEtcd adds the SHA-256 that a snapshot ends with, and that K3s demands of one.
func (o *observed) takeEtcd(ctx context.Context, to io.Writer) error {
	return datastore.WithTrailer(to, func(to io.Writer) error {
		return o.host.Download(ctx, o.survey.data(etcdDatabase), func(_ int64, content io.Reader) error {
			_, err := io.Copy(to, content)
			return err
		})
	})
}

// takeSQLite writes what SaveSQLite does, but needs no room on the host, and takes a damaged file too.
func (o *observed) takeSQLite(ctx context.Context, to io.Writer) error {
	archive := host.NewArchive(to)
	for _, name := range host.SQLiteFiles {
		add := func(size int64, from io.Reader) error { return archive.Add(name, size, from) }
		err := o.host.Download(ctx, o.survey.data(path.Join(databaseDir, name)), add)
		if errors.Is(err, fs.ErrNotExist) {
			err = archive.Add(name, 0, nil)
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

func (r *restoration) wipeTask(o *observed) driver.Task {
	task := r.taskOn(o, plan.Wipe)
	task.Summary = fmt.Sprintf("move its database and its keys to %sTIME", o.survey.data(asidePrefix))
	task.Run = func(ctx context.Context, run driver.Run) error { return r.setAside(ctx, run, o) }
	return task
}

// setAside empties a server that is stopped. K3s's own snapshots stay where they are.
func (r *restoration) setAside(ctx context.Context, run driver.Run, o *observed) error {
	s, err := o.read(ctx)
	if err != nil {
		return err
	}
	if !s.stopped() {
		return fmt.Errorf("someone has started %s on %s again", s.unit, o.Name)
	}
	var paths []string
	for _, name := range slices.Concat([]string{
		etcdRoot, sqliteFile, sqliteFile + "-wal", sqliteFile + "-shm", resetFlag,
		// K3s writes these anew from the datastore, and exits if it finds newer ones.
		"server/tls", "server/cred", serverToken,
	}, agentTrust) {
		paths = append(paths, s.data(name))
	}
	if kubeconfig := s.config.kubeconfig(); path.IsAbs(kubeconfig) {
		paths = append(paths, kubeconfig)
	}
	facts, err := o.host.Inspect(ctx, "", paths)
	if err != nil {
		return err
	}
	paths = slices.DeleteFunc(paths, func(name string) bool { return !facts.Exists[name] })
	folder := s.data(asidePrefix + stamp())
	ops := []host.Op{{Verb: host.MakePrivate, Path: s.data(databaseDir)}}
	if len(paths) > 0 {
		run.Say("its former data stays in " + folder)
		ops = append(ops, moveInto(folder, paths)...)
	}
	return r.advanceHost(ctx, run, o, s, &journal{Action: plan.Wipe},
		append(ops, host.Op{Verb: host.Flush, Path: s.data(databaseDir)}), nil)
}

func moveInto(folder string, paths []string) []host.Op {
	ops := []host.Op{{Verb: host.MakePrivate, Path: folder}}
	for _, name := range paths {
		ops = append(ops, host.Op{Verb: host.MoveBack, Path: name, To: path.Join(folder, path.Base(name))})
	}
	return ops
}

// advanceHost writes a host's journal between two lists of operations. The journals of earlier steps go with their
// former files, so that no undo brings back what does not fit the restored data.
func (r *restoration) advanceHost(
	ctx context.Context, run driver.Run, o *observed, s *survey, j *journal, before, after []host.Op,
) error {
	j.Version, j.ID = journalVersion, r.id
	if err := j.put(ctx, o.host, staged(lastJournal)); err != nil {
		return fmt.Errorf("write %s: %w", lastJournal, err)
	}
	return r.do(ctx, run, o, slices.Concat(
		removals(openJournal), removals(rotationFiles...), s.open.forget(), s.last.forget(), before,
		[]host.Op{{Verb: host.MoveBack, Path: staged(lastJournal), To: lastJournal}},
		[]host.Op{{Verb: host.Flush, Path: stateDir}}, after)...)
}
