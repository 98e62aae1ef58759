package k3s

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"path"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
)

// lastSnapshotPause ends the attempts at a snapshot after about a minute.
const lastSnapshotPause = 32 * time.Second

// Snapshot implements driver.Distribution. Of an SQLite server it writes a tar archive.
func (d *Driver) Snapshot(ctx context.Context, name string, to io.Writer) error {
	n, err := d.namedNode(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, d.cluster.Rollout.NodeTimeout)
	defer cancel()
	s, err := n.read(ctx)
	if err != nil {
		return err
	}
	switch {
	case s.hasEtcd():
	case s.config.externalDatastore():
		// A database that is left from an earlier time would pass for the cluster's.
		return datastore.ErrExternal
	case s.hasSQLite():
		return n.host.SaveSQLite(ctx, s.data("server/db"), to)
	}
	request := host.EtcdSnapshot{
		Binary: s.config.binary, DataDir: s.data(""),
		Dir: cmp.Or(s.config.settings.Get("etcd-snapshot-dir"), "db/snapshots"),
	}
	if !path.IsAbs(request.Dir) {
		// That is where a server works.
		request.Dir = path.Join(s.data("server"), request.Dir)
	}
	if port := s.config.supervisorPort(); port != k3sconf.Default("https-listen-port") {
		request.Server = apiURL("127.0.0.1", port)
	}
	check := &datastore.TrailerCheck{}
	// K3s refuses while it takes a snapshot of its own, and tells only its log why. So any refusal is tried again.
	for pause := time.Second; ; pause *= 2 {
		request.Name = "gitopsctl-" + strings.ToLower(rand.Text()[:8])
		err := n.host.SaveEtcd(ctx, request, io.MultiWriter(to, check))
		if err == nil {
			break
		}
		if check.Size() > 0 || pause > lastSnapshotPause {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
	return check.Err()
}
