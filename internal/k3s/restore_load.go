package k3s

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// resetUnit runs K3s's reset, so that it outlives our connection, has a deadline, and never runs twice at once.
	resetUnit = resetService + ".service"
	// Its files are gone after a reboot.
	resetUnitFile = "/run/systemd/system/" + resetUnit
	resetEnvFile  = resetUnitFile + ".env"

	etcdUpload = "snapshot"
	// etcdLogRoom is what etcd takes for the first two files of its write-ahead log.
	etcdLogRoom = 128 << 20
)

// uploadDir holds the plain snapshot until K3s has it.
func uploadDir(c config) string { return path.Join(c.settings.DataDir(), "server/gitopsctl-restore") }

// upload brings the snapshot to the founder, and makes sure that there is room to unpack it.
func (r *restoration) upload(ctx context.Context, run driver.Run) error {
	o, data, dir := r.founder, r.Snapshot.Data, uploadDir(r.founder.spec)
	if err := r.endReset(ctx, run, o); err != nil {
		return err
	}
	err := r.do(ctx, run, o, host.Op{Verb: host.RemoveAll, Path: dir},
		host.Op{Verb: host.MakePrivate, Path: path.Dir(dir)}, host.Op{Verb: host.MakePrivate, Path: dir})
	if err != nil {
		return err
	}
	files, needed := map[string]func() io.Reader{etcdUpload: data.Reader}, 2*data.Size+etcdLogRoom
	if data.Kind == datastore.SQLite {
		files, needed = map[string]func() io.Reader{}, data.Size
		for _, name := range host.SQLiteFiles {
			files[name] = func() io.Reader { return archived(data.Reader(), name) }
		}
	}
	free, err := o.host.Free(ctx, dir)
	if err != nil {
		return err
	}
	if free < needed {
		return fmt.Errorf("the disk of %s is too full: the restore needs %d MiB in %s, and %d MiB are free",
			o.Name, needed>>20+1, path.Dir(dir), free>>20)
	}
	run.Say(fmt.Sprintf("uploading %s to %s", r.Snapshot.Name, dir))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := putStream(ctx, o.host, path.Join(dir, name), 0o600, files[name]); err != nil {
			return fmt.Errorf("write the snapshot to %s on %s: %w", dir, o.Name, err)
		}
	}
	return nil
}

// archived gives one file of a tar archive. One that is not there is empty, as a write-ahead log may be.
func archived(from io.Reader, name string) io.Reader {
	archive := tar.NewReader(from)
	for {
		// After an error, the archive's Read returns that error too.
		if header, err := archive.Next(); err != nil || path.Base(header.Name) == name {
			return archive
		}
	}
}

// tidily takes the plain snapshot and its token off the founder when a stage fails.
func (r *restoration) tidily(stage driver.Stage) driver.Stage {
	if stage == nil {
		return nil
	}
	return func(ctx context.Context, run driver.Run) error {
		err := stage(ctx, run)
		if err == nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), surveyTimeout)
		defer cancel()
		if left := r.founder.host.Do(ctx, r.founder.tidying()); left != nil {
			return fmt.Errorf("%w; the plain snapshot may still be in %s on %s, until the restore is run again",
				err, uploadDir(r.founder.spec), r.founder.Name)
		}
		return err
	}
}

func (n *node) tidying() []host.Op {
	return append(removals(resetEnvFile), host.Op{Verb: host.RemoveAll, Path: uploadDir(n.spec)})
}

// load gives the founder the snapshot's data, and leaves it stopped.
func (r *restoration) load(ctx context.Context, run driver.Run) error {
	o := r.founder
	if guard := restoreGuard(o.survey.unit); o.survey.files[guard] == nil {
		if err := o.forbidStart(ctx, run, guard, guard); err != nil {
			return err
		}
	}
	// A load that was cut short has left part of the snapshot.
	if err := r.setAside(ctx, run, o); err != nil {
		return err
	}
	if err := r.do(ctx, run, o, r.staged[o].installing()...); err != nil {
		return err
	}
	s, err := o.read(ctx)
	if err != nil {
		return err
	}
	if r.contents.kind == datastore.SQLite {
		err = r.placeSQLite(ctx, run, s)
	} else {
		err = r.reset(ctx, run, s)
	}
	if err != nil {
		return err
	}
	return r.advanceHost(ctx, run, o, s, &journal{Action: plan.Restore},
		[]host.Op{{Verb: host.Flush, Path: s.data(databaseDir)}}, r.founder.tidying())
}

func (r *restoration) placeSQLite(ctx context.Context, run driver.Run, s *survey) error {
	var moves []host.Op
	var placed []string
	for _, name := range host.SQLiteFiles {
		from, to := path.Join(uploadDir(r.founder.spec), name), s.data(path.Join(databaseDir, name))
		moves, placed = append(moves, host.Op{Verb: host.MoveBack, Path: from, To: to}), append(placed, to)
	}
	if err := r.do(ctx, run, r.founder, moves...); err != nil {
		return err
	}
	// Without its log, the database would pass for whole.
	return r.expect(ctx, placed, "run the restore again")
}

func (r *restoration) expect(ctx context.Context, paths []string, advice string) error {
	facts, err := r.founder.host.Inspect(ctx, "", paths)
	if i := slices.IndexFunc(paths, func(name string) bool { return !facts.Exists[name] }); err == nil && i >= 0 {
		return fmt.Errorf("%s is missing on %s, so the snapshot is not loaded: %s", paths[i], r.founder.Name, advice)
	}
	return err
}

// reset has K3s make a new etcd of one member from the snapshot.
func (r *restoration) reset(ctx context.Context, run driver.Run, s *survey) error {
	o, deadline := r.founder, r.cluster.Rollout.NodeTimeout
	unit, env := resetFiles(s, path.Join(uploadDir(o.spec), etcdUpload), r.contents.token, int(deadline.Seconds()))
	err := errors.Join(put(ctx, o.host, resetEnvFile, 0o600, env), put(ctx, o.host, resetUnitFile, 0o644, unit))
	if err != nil {
		return fmt.Errorf("write %s: %w", resetUnitFile, err)
	}
	run.Say("K3s is loading the snapshot into etcd")
	// K3s renames that folder first, and fails without it.
	err = r.do(ctx, run, o,
		host.Op{Verb: host.MakePrivate, Path: s.data(etcdRoot)}, host.Op{Verb: host.Launch, Path: resetUnit})
	if err != nil {
		return err
	}
	log := "see " + o.logsCommand(resetService)
	advice := log + ", and run the restore again"
	err = run.Await(ctx, deadline, func(ctx context.Context) (string, error) {
		status, err := o.host.Status(ctx, resetUnit, "", "")
		switch {
		case err != nil:
			return fmt.Sprintf("%s to answer (%v)", o.Name, err), nil
		case status.Busy || status.State == "activating":
			return "K3s to load the snapshot (" + log + ")", nil
		case status.State != "active":
			return "", fmt.Errorf("K3s has not loaded the snapshot on %s: %s", o.Name, advice)
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	if err := r.expect(ctx, []string{s.data(resetFlag), s.data(etcdDir)}, advice); err != nil {
		return err
	}
	return r.endReset(ctx, run, o)
}

// endReset stops a reset, which a killed run may have left running, and removes its unit.
func (r *restoration) endReset(ctx context.Context, run driver.Run, o *observed) error {
	return o.insist(ctx, run, func(ctx context.Context) error {
		status, err := o.host.Status(ctx, resetUnit, "", "")
		if err != nil || !status.Busy && status.State == "inactive" {
			return err
		}
		ops := append(removals(resetUnitFile, resetEnvFile), host.Op{Verb: host.Reload})
		// systemd refuses to stop a unit that has failed and whose file is gone.
		if status.Busy || status.State != "failed" {
			ops = slices.Insert(ops, 0, host.Op{Verb: host.Halt, Path: resetUnit})
		}
		return o.host.Do(ctx, ops)
	})
}

// resetFiles returns the reset's unit and its environment, which are those of K3s's own unit. A reset asks for the
// token there, whatever token-file holds.
func resetFiles(s *survey, snapshot, token string, seconds int) (unit, env []byte) {
	service := serviceOf(s.files, s.unit)
	service.Env["K3S_TOKEN"] = token
	flags := k3sconf.Settings{}
	flags.MergeArgs(service.Command)
	// With etcd-s3 the path would name an object in a bucket, and K3s refuses a reset while it has a server to join.
	maps.Copy(flags, k3sconf.Settings{
		"cluster-reset": {"true"}, "cluster-reset-restore-path": {snapshot},
		"etcd-s3": {"false"}, "server": {""},
	})
	words := []string{unitWord(s.config.binary), "server"}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if flag, _ := k3sconf.Lookup(name); !flag.Secret {
			for _, value := range flags[name] {
				words = append(words, unitWord("--"+name+"="+value))
			}
		}
	}
	unit = fmt.Appendf(nil, k3sconf.Header+resetUnitText, resetEnvFile, strings.Join(words, " "), seconds)
	return unit, k3sconf.FormatEnv(service.Env)
}

const resetUnitText = `[Unit]
Description=Restore of a K3s snapshot

[Service]
Type=oneshot
RemainAfterExit=yes
EnvironmentFile=%s
ExecStart=%s
TimeoutStartSec=%d
Delegate=yes
LimitNOFILE=1048576
`
