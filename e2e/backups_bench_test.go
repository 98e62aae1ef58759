package e2e

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/datastore/datastoretest"
	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
)

// BenchmarkLargeSnapshot takes 2 GiB, in three million keys, from a node to the bucket and back.
// It needs 10 GiB of disk.
func BenchmarkLargeSnapshot(b *testing.B) {
	const size, limitMiB = 2 << 30, 200
	db, err := bbolt.Open(filepath.Join(b.TempDir(), "db"), 0o600, &bbolt.Options{NoSync: true, NoFreelistSync: true})
	check(b, err)
	defer db.Close()
	writes, value := make([]datastoretest.Write, 10_000), strings.Repeat("x", 550)
	for revision, written := 2, int64(0); written < size; revision += len(writes) {
		for i := range writes {
			writes[i].Key, writes[i].Value = fmt.Sprint("/registry/events/default/event-", revision+i), value
		}
		datastoretest.AppendEtcd(b, db, revision, writes)
		check(b, db.View(func(tx *bbolt.Tx) error { written = tx.Size(); return nil }))
	}

	f := newFleet(b, lab.Options{ControlPlanes: 1})
	f.useBucket(b)
	f.cluster.Machines[0].Node.(*talosnode.Node).ServeSnapshot(func(_ context.Context, to io.Writer) error {
		return datastore.WithTrailer(to, func(to io.Writer) error {
			return db.View(func(tx *bbolt.Tx) error { _, err := tx.WriteTo(to); return err })
		})
	})
	dir := b.TempDir()
	for _, command := range []string{"save", "verify"} {
		seconds, peakMiB := f.with("GITOPSCTL_SNAPSHOT_DIR="+dir).measure(b, "snapshot", command, "lab")
		b.ReportMetric(seconds, command+"-s")
		b.ReportMetric(peakMiB, command+"-MiB")
		if peakMiB > limitMiB {
			b.Errorf("snapshot %s takes %.0f MiB", command, peakMiB)
		}
		// So that it is downloaded.
		check(b, os.RemoveAll(dir))
	}
}
