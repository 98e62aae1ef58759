package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
)

// Snapshot implements driver.Distribution. Of an SQLite server it writes a tar archive.
func (d *Driver) Snapshot(ctx context.Context, name string, to io.Writer) error {
	n := d.node(name)
	if n == nil {
		return fmt.Errorf("cluster %s has no node %q", d.cluster.Folder, name)
	}
	ctx, cancel := context.WithTimeout(ctx, d.cluster.Rollout.NodeTimeout)
	defer cancel()
	s, err := n.read(ctx)
	if err != nil {
		return err
	}
	if s.hasSQLite() {
		return n.host.SaveSQLite(ctx, s.data("server/db"), to)
	}
	request := host.EtcdSnapshot{
		Binary:  s.config.binary,
		DataDir: s.data(""),
		Dir:     cmp.Or(s.config.settings.Get("etcd-snapshot-dir"), s.data("server/db/snapshots")),
		Name:    "gitopsctl-" + strings.ToLower(rand.Text()[:8]),
	}
	if port := s.config.apiPort(); port != k3sconf.Default("https-listen-port") {
		request.Server = apiURL("127.0.0.1", port)
	}
	check := &trailerCheck{sum: sha256.New()}
	if err := n.host.SaveEtcd(ctx, request, io.MultiWriter(to, check)); err != nil {
		return err
	}
	if !bytes.Equal(check.sum.Sum(nil), check.trailer) {
		return errors.New("the snapshot does not match the SHA-256 that etcd ends it with")
	}
	return nil
}

// trailerCheck hashes all that is written to it but the last 32 bytes, which it keeps.
type trailerCheck struct {
	sum     hash.Hash
	trailer []byte
}

func (t *trailerCheck) Write(data []byte) (int, error) {
	t.trailer = append(t.trailer, data...)
	if body := len(t.trailer) - sha256.Size; body > 0 {
		t.sum.Write(t.trailer[:body])
		t.trailer = append(t.trailer[:0], t.trailer[body:]...)
	}
	return len(data), nil
}
