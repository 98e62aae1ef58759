// Package history keeps the controller's copy of each cluster's latest runs in one file, and touches no other. The copy
// outlasts a cluster that is down or restored. Only the status page needs it, so an unreadable file is replaced.
package history

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

const (
	version = 1
	// maxAge is how long a cluster's runs outlast its latest one, once it has left the fleet.
	maxAge = 90 * 24 * time.Hour
)

var (
	metaBucket = []byte("meta")
	versionKey = []byte("version")
	// runsBucket holds a bucket for each cluster, and that holds runs as JSON by their start.
	runsBucket = []byte("runs")

	errDamaged = errors.New("the file is damaged")
)

// Store is an open history. It is safe for concurrent use.
type Store struct {
	db *bbolt.DB
}

// Open opens or creates the file. A damaged one is set aside as PATH.damaged, and one that a
// later release wrote is refused.
func Open(path string) (*Store, error) {
	store, err := open(path)
	damages := []error{errDamaged, bolterrors.ErrInvalid, bolterrors.ErrChecksum, bolterrors.ErrVersionMismatch}
	for _, damage := range damages {
		if errors.Is(err, damage) && os.Rename(path, path+".damaged") == nil {
			store, err = open(path)
			break
		}
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use: give each controller a data folder of its own", path)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return store, nil
}

func open(path string) (*Store, error) {
	// A full disk can cut a new file short of the four pages that it starts with.
	if info, err := os.Stat(path); err == nil && info.Size() > 0 && info.Size() < 4*int64(os.Getpagesize()) {
		return nil, errDamaged
	}
	s := &Store{}
	err := guard(func() (err error) {
		if s.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 100 * time.Millisecond}); err != nil {
			return err
		}
		return s.db.Update(prepare)
	})
	if err != nil && s.db != nil {
		_ = s.db.Close()
	}
	return s, err
}

func prepare(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if stored, _ := strconv.Atoi(string(meta.Get(versionKey))); stored > version {
		return fmt.Errorf("it has version %d, and this release reads up to %d", stored, version)
	}
	if _, err := tx.CreateBucketIfNotExists(runsBucket); err != nil {
		return err
	}
	return meta.Put(versionKey, []byte(strconv.Itoa(version)))
}

// guard turns the panics and memory faults with which bbolt meets a damaged file into an error.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errDamaged
		}
	}()
	return f()
}

// Put stores runs, each in place of an earlier state of the same run.
func (s *Store) Put(runs ...plan.Run) error {
	if len(runs) == 0 {
		return nil
	}
	return s.update(func(all *bbolt.Bucket) error {
		ended := map[string]bool{}
		for _, run := range runs {
			if err := put(all, runlog.Trimmed(run)); err != nil {
				return err
			}
			if run.Result != plan.RunRunning {
				ended[run.Cluster] = true
			}
		}
		for cluster := range ended {
			if err := bound(all.Bucket([]byte(cluster))); err != nil {
				return err
			}
		}
		return nil
	})
}

func keyOf(run plan.Run) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(run.Started.UnixNano()))
}

func put(all *bbolt.Bucket, run plan.Run) error {
	bucket, err := all.CreateBucketIfNotExists([]byte(run.Cluster))
	if err != nil {
		return err
	}
	var kept plan.Run
	if json.Unmarshal(bucket.Get(keyOf(run)), &kept) == nil && runlog.Further(kept, run) {
		return nil
	}
	value, err := json.Marshal(run)
	if err != nil {
		return err
	}
	return bucket.Put(keyOf(run), value)
}

// bound deletes the runs that a history no longer keeps.
func bound(bucket *bbolt.Bucket) error {
	runs, err := runsIn(bucket)
	if err != nil {
		return err
	}
	kept := runlog.Kept(runs)
	for _, run := range runs {
		if !slices.ContainsFunc(kept, func(other plan.Run) bool { return runlog.Same(run, other) }) {
			err = errors.Join(err, bucket.Delete(keyOf(run)))
		}
	}
	return err
}

func runsIn(bucket *bbolt.Bucket) (runs []plan.Run, _ error) {
	cursor := bucket.Cursor()
	for key, value := cursor.Last(); key != nil; key, value = cursor.Prev() {
		var run plan.Run
		if err := json.Unmarshal(value, &run); err != nil {
			return runs, err
		}
		runs = append(runs, run)
	}
	return runs, nil
}

// Prune drops the runs of clusters that have left the fleet, and have had no run for 90 days.
func (s *Store) Prune(inFleet func(cluster string) bool) error {
	return s.update(func(all *bbolt.Bucket) error {
		var gone [][]byte
		err := all.ForEachBucket(func(name []byte) error {
			last, _ := all.Bucket(name).Cursor().Last()
			if !inFleet(string(name)) && time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(last)))) > maxAge {
				gone = append(gone, name)
			}
			return nil
		})
		for _, name := range gone {
			err = errors.Join(err, all.DeleteBucket(name))
		}
		return err
	})
}

func (s *Store) update(f func(runs *bbolt.Bucket) error) error {
	return guard(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error { return f(tx.Bucket(runsBucket)) })
	})
}

// Runs returns a cluster's runs, newest first.
func (s *Store) Runs(cluster string) ([]plan.Run, error) {
	var runs []plan.Run
	read := func(tx *bbolt.Tx) (err error) {
		if bucket := tx.Bucket(runsBucket).Bucket([]byte(cluster)); bucket != nil {
			runs, err = runsIn(bucket)
		}
		return err
	}
	err := guard(func() error { return s.db.View(read) })
	return runs, err
}

// Close closes the file.
func (s *Store) Close() error { return s.db.Close() }
