package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

const (
	unsentSuffix = ".json.gz"
	// lockSuffix names the file that a run keeps locked while it lives.
	lockSuffix = ".lock"
)

// unsent is the folder of the runs that the cluster does not have yet. It is "" if the user has no state folder.
type unsent string

// unsent tells the cluster from another fleet's of the same name by its endpoint.
func (r *Reconciler) unsent() unsent {
	dir := r.options.StateDir
	if dir == "" {
		var err error
		if dir, err = DefaultStateDir(); err != nil {
			return ""
		}
	}
	return unsent(filepath.Join(dir, "runs", r.cluster.Folder+"-"+plan.Digest(r.cluster.Kubernetes.Endpoint)[:8]))
}

func (u unsent) path(id, suffix string) string { return filepath.Join(string(u), id+suffix) }

func (u unsent) create() error {
	if u == "" {
		return errors.New("there is no state folder")
	}
	return os.MkdirAll(string(u), 0o700)
}

// lock says that a run lives, until the file is closed.
func (u unsent) lock(id string) (*os.File, error) {
	if err := u.create(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(u.path(id, lockSuffix), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (u unsent) lives(id string) bool {
	file, err := os.Open(u.path(id, lockSuffix))
	if err != nil {
		return false
	}
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

func (u unsent) put(run Run) (size int, _ error) {
	data, err := kube.StoredRun{Run: run}.Encode()
	if err == nil {
		err = u.create()
	}
	if err == nil {
		err = os.WriteFile(u.path(run.ID, ".partial"), data, 0o600)
	}
	if err == nil {
		err = os.Rename(u.path(run.ID, ".partial"), u.path(run.ID, unsentSuffix))
	}
	return len(data), err
}

func (u unsent) remove(id string) {
	for _, suffix := range []string{unsentSuffix, ".partial", lockSuffix} {
		if u != "" {
			_ = os.Remove(u.path(id, suffix))
		}
	}
}

// read returns a run whose process is gone as cut off.
func (u unsent) read() (runs Runs) {
	entries, _ := os.ReadDir(string(u))
	for _, entry := range entries {
		id, isRun := strings.CutSuffix(entry.Name(), unsentSuffix)
		if !isRun {
			continue
		}
		// In this order, a run that ends meanwhile is not taken for killed.
		lives := u.lives(id)
		data, err := os.ReadFile(u.path(id, unsentSuffix))
		var stored kube.StoredRun
		if err == nil {
			stored, err = kube.DecodeRun(data)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			runs.Skipped = append(runs.Skipped, fmt.Sprintf("%s: %v", u.path(id, unsentSuffix), err))
		case stored.Run.Result == plan.RunRunning && !lives:
			runs.List = append(runs.List, runlog.CutOff(stored.Run))
		default:
			runs.List = append(runs.List, stored.Run)
		}
	}
	runs.List = runlog.Merged(runs.List)
	return runs
}

// prune keeps the folder within the bounds of a history.
func (u unsent) prune() {
	runs := u.read().List
	kept := runlog.Kept(runs)
	for _, run := range runs {
		if run.Result != plan.RunRunning && !slices.ContainsFunc(kept, func(k Run) bool { return k.ID == run.ID }) {
			u.remove(run.ID)
		}
	}
}

// send gives the cluster the runs that have ended, and reports whether there were any.
func (u unsent) send(ctx context.Context, client *kube.Client) (sent bool, _ error) {
	for _, run := range u.read().List {
		if run.Result == plan.RunRunning {
			continue
		}
		if _, err := client.PutRun(ctx, kube.StoredRun{Run: run}); err != nil {
			return sent, err
		}
		u.remove(run.ID)
		sent = true
	}
	return sent, nil
}
