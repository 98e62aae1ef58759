package k3s

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	stateDir = "/var/lib/gitopsctl"
	// openJournal exists from just before a step replaces files until K3s is seen to run on
	// them. It then becomes lastJournal.
	openJournal    = stateDir + "/step.json"
	lastJournal    = stateDir + "/last-step.json"
	journalVersion = 1
)

// journal is a host's record of a step. It lives on the host, since the step may be what takes
// the Kubernetes API down. From it, any later run can finish the step or take it back.
type journal struct {
	Version int         `json:"version"`
	ID      string      `json:"id"`
	Action  plan.Action `json:"action"`
	// Boot is the run of K3s that the step ends, and Started the one that it was seen to begin.
	Boot    string `json:"boot"`
	Started string `json:"started,omitempty"`
	// Config is the digest of all that K3s reads at that start.
	Config string `json:"config"`
	// From is the version that ran before.
	From string `json:"from,omitempty"`
	// Files tells of each path that the step changes whether a former file is kept beside it.
	Files map[string]bool `json:"files"`
	// Restore is false if the former files did not work either.
	Restore bool `json:"restore"`
	// Snapshot names the one from before a server's new minor.
	Snapshot string `json:"snapshot,omitempty"`
	// Due is the latest end among the certificates that the step's restart should renew.
	Due time.Time `json:"due,omitzero"`
}

func readJournal(files host.Files, name string) (*journal, error) {
	text, found := files[name]
	if !found {
		return nil, nil
	}
	var j journal
	if err := json.Unmarshal(text, &j); err != nil || j.Version != journalVersion {
		return nil, fmt.Errorf("%s is damaged, or from a newer gitopsctl", name)
	}
	return &j, nil
}

func (j *journal) put(ctx context.Context, h host.Host, name string) error {
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return put(ctx, h, name, 0o600, text)
}

func (j *journal) enrolls() bool { return j.Action == plan.Enroll || j.Action == plan.Bootstrap }

// sent reports whether the step's restart has reached systemd.
func (j *journal) sent(status host.Status) bool { return status.Busy || bootOf(status) != j.Boot }

// final reports whether the step has started a server on a new minor. That may have changed the datastore, and etcd
// for one then refuses to start in the former version.
func (j *journal) final(s *survey) bool {
	return s.config.server && j.sent(s.status) && newMinor(j.From, s.facts.Version)
}

func newMinor(from, to string) bool { return driver.MinorOf(from, to, true) == driver.LeadsMinor }

// The files beside a path have endings that K3s, the kubelet and systemd all ignore.
func staged(name string) string { return sibling(name, "new") }
func former(name string) string { return sibling(name, "old") }

func sibling(name, kind string) string {
	return path.Join(path.Dir(name), "."+path.Base(name)+".gitopsctl-"+kind)
}

// forget deletes the former files.
func (j *journal) forget() (ops []host.Op) {
	if j == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(j.Files)) {
		ops = append(ops, host.Op{Verb: host.Remove, Path: former(name)})
	}
	return ops
}

// restore puts the former files back. It needs no room on the disk, and can be repeated.
func (j *journal) restore() (ops []host.Op) {
	for _, name := range slices.Sorted(maps.Keys(j.Files)) {
		if j.Files[name] {
			ops = append(ops, host.Op{Verb: host.MoveBack, Path: former(name), To: name})
		} else {
			ops = append(ops, host.Op{Verb: host.Remove, Path: name})
		}
	}
	return ops
}

func removals(names ...string) []host.Op {
	ops := make([]host.Op, len(names))
	for i, name := range names {
		ops[i] = host.Op{Verb: host.Remove, Path: name}
	}
	return ops
}

func unitOp(verb host.Verb, unit k3sconf.Unit) host.Op {
	return host.Op{Verb: verb, Path: string(unit)}
}

// put uploads a file, and does so once more if the connection breaks.
func put(ctx context.Context, h host.Host, name string, mode fs.FileMode, content []byte) error {
	return putStream(ctx, h, name, mode, func() io.Reader { return bytes.NewReader(content) })
}

// putStream is put for content that need not fit in memory. Each call of open starts it anew.
func putStream(ctx context.Context, h host.Host, name string, mode fs.FileMode, open func() io.Reader) error {
	sum := sha256.New()
	_, err := io.Copy(sum, open())
	if err != nil {
		return err
	}
	for range 2 {
		err = h.Put(ctx, name, mode, open(), hex.EncodeToString(sum.Sum(nil)))
		if !errors.Is(err, host.ErrLost) || ctx.Err() != nil {
			break
		}
	}
	return err
}
