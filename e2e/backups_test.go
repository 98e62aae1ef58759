package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/s3server"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// useBucket gives the cluster a bucket on a new server.
func (f fleet) useBucket(t testing.TB) *s3server.Server {
	server := s3server.Start(t)
	const vars = "clusters/lab/vars.sops.yaml"
	f.write(t, vars, fmt.Sprintf("s3: {id: %s, key: %s}", server.AccessKeyID, server.SecretAccessKey))
	f.ok(t, "secrets", "encrypt", vars)
	f.edit(t, fmt.Sprintf(`{secretVars: vars.sops.yaml, rollout: {snapshots: {keep: 2, s3: {endpoint: %q, bucket: %s,
		prefix: fleet, accessKeyID: "${{ secrets.s3.id }}", secretAccessKey: "${{ secrets.s3.key }}"}}}}`,
		server.Endpoint, server.Bucket))
	return server
}

func TestSnapshotsInABucket(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{ControlPlanes: 1})
	server := f.useBucket(t)
	here, elsewhere := f.with("GITOPSCTL_SNAPSHOT_DIR="+t.TempDir()), f.with("GITOPSCTL_SNAPSHOT_DIR="+t.TempDir())
	here.ok(t, "snapshot", "list", "lab").wantText(t, "No snapshots.")
	here.run(t, "snapshot", "verify", "lab").wantCode(t, 2).wantText(t, "there is no snapshot in")

	// A job needs no folder that lasts.
	first := filepath.Base(strings.TrimSpace(f.with("CI=true").ok(t, "snapshot", "save", "lab").stdout))
	elsewhere.ok(t, "snapshot", "verify", "lab").
		wantText(t, first+" is whole", "s3://backups/fleet/lab/", "etcd at revision")

	server.Intercept(s3server.Outage)
	failed := here.run(t, "snapshot", "save", "lab").wantCode(t, 2)
	missed := strings.TrimSpace(failed.stdout)
	failed.wantText(t, "the snapshot is only at "+missed, "cannot upload to s3://backups/fleet/lab/")
	if text := failed.String(); strings.Contains(text, server.AccessKeyID) ||
		strings.Contains(text, server.SecretAccessKey) {
		t.Errorf("a credential is in: %s", text)
	}
	here.run(t, "snapshot", "list", "lab").wantCode(t, 2).wantText(t, filepath.Base(missed), "cannot list")
	here.wantEmptyPlan(t)

	server.Intercept(nil)
	last := strings.TrimSpace(here.ok(t, "snapshot", "save", "lab").stdout)
	var list []reconcile.Snapshot
	check(t, json.Unmarshal([]byte(elsewhere.ok(t, "snapshot", "list", "lab", "--format", "json").stdout), &list))
	if len(list) != 2 || list[0].Name != filepath.Base(last) || list[1].Name != filepath.Base(missed) ||
		list[0].Keys == 0 {
		t.Errorf("the bucket has %+v", list)
	}
	here.ok(t, "snapshot", "list", "lab").wantText(t, "local,s3", "talos v1.", "kubernetes v1.", "cp1")
	here.ok(t, "snapshot", "verify", "lab", filepath.Base(missed)).wantText(t, missed, "secretbox key")

	check(t, os.Truncate(last, list[0].Size-1))
	here.run(t, "snapshot", "verify", "lab", "--snapshot", list[0].Name).wantCode(t, 2).
		wantText(t, last+": the snapshot is damaged", list[0].URL+" is whole")
	here.run(t, "restore", "lab", "--dry-run").wantText(t, "the datastore goes back to "+list[0].Name)
}
