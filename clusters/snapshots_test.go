package clusters_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestWhenASnapshotIsDue(t *testing.T) {
	// That is Thursday, 10:20 in UTC.
	last := time.Date(2026, 1, 1, 19, 20, 0, 0, time.FixedZone("", 9*60*60))
	for schedule, want := range map[string]string{
		"": "Jan 2 10:20", "daily": "Jan 2 10:20", "Hourly": "Jan 1 11:20", "weekly": "Jan 8 10:20",
		"6h": "Jan 1 16:20", "1h 30m": "Jan 1 11:50", "30 2 * * *": "Jan 2 02:30", "'0  */6 * * *'": "Jan 1 12:00",
		"'@daily'": "Jan 2 00:00", "CRON_TZ=Europe/Berlin 0 3 * * Sun": "Jan 4 02:00",
		"off": "", "OFF": "", "'off'": "", "false": "", "no": "",
	} {
		snapshots := load(t, talos("rollout:\n  snapshots:\n    schedule: "+schedule)).Rollout.Snapshots
		next, scheduled := snapshots.Due(last)
		if got := next.UTC().Format("Jan 2 15:04"); scheduled != (want != "") || scheduled && got != want {
			t.Errorf("%q: %s, %t, want %q", schedule, got, scheduled, want)
		}
		if first, on := snapshots.Due(time.Time{}); !first.IsZero() || on != scheduled {
			t.Errorf("%q: the first is due at %s, %t", schedule, first, on)
		}
	}
}

func TestAWrongSchedule(t *testing.T) {
	for schedule, want := range map[string]string{
		"nightly": "no known word", "1d": "no known word", "TZ=UTC": "no known word", "0": "too short",
		"-1h":     "too short",
		"0 3 * *": "5 fields", "0 3 30 2 *": "never comes", "0 25 * * *": "above maximum",
		"TZ=Local 0 3 * * *": "each machine",
	} {
		wantProblems(t, talos("rollout: {snapshots: {schedule: '"+schedule+"'}}"), "cluster.yaml:1…"+want)
	}
}

const bucketLines = `secretVars: vars.yaml
rollout:
  snapshots:
    s3:
      endpoint: s3.example.com
      bucket: backups
      prefix: /etcd/
      region: eu-1
      accessKeyID: ${{ secrets.password }}
      secretAccessKey: "${{ secrets.password }}\n"`

func TestABucket(t *testing.T) {
	for endpoint, want := range map[string]string{
		"s3.example.com": "https://s3.example.com", "HTTPS://S3.example.com:9000/": "https://s3.example.com:9000",
		"http://s3.example.com": "http://s3.example.com", "127.0.0.1:8333": "http://127.0.0.1:8333",
		"'[::1]:8333'": "http://[::1]:8333", "https://localhost": "https://localhost",
		"localhost.example.com": "https://localhost.example.com",
	} {
		c := load(t, talos(strings.Replace(bucketLines, "s3.example.com", endpoint, 1)))
		if got := *c.Rollout.Snapshots.S3; !slices.Contains(c.Sensitive, got.SecretAccessKey) || got != (clusters.S3{
			Endpoint: want, Bucket: "backups", Prefix: "etcd", Region: "eu-1",
			AccessKeyID: "password-MARKER", SecretAccessKey: "password-MARKER",
		}) {
			t.Errorf("%s: %+v", endpoint, got)
		}
	}
	for _, c := range [][3]string{
		{"s3.example.com", "https://me:MARKER@s3.example.com", "cluster.yaml:5…and nothing more"},
		{"s3.example.com", "s3.example.com/backups", "and nothing more"},
		{"s3.example.com", "s3://backups", "and nothing more"},
		{"s3.example.com", "${{ secrets.password }}", "a secret cannot be used"},
		{"backups", "backups/etcd", "cluster.yaml:6…not a bucket's name"},
		{"backups", "", "bucket is required"},
		{"/etcd/", "a/../b", "not a folder"},
		{"eu-1", "eu 1", "not a region"},
		{"${{ secrets.password }}", "id-MARKER", "cluster.yaml:9…accessKeyID must come from a secret variable"},
		{`"${{ secrets.password }}\n"`, "key-MARKER", "secretAccessKey must come from a secret variable"},
		{"${{ secrets.password }}", "", "accessKeyID is required"},
	} {
		t.Run(c[1], func(t *testing.T) { wantProblems(t, talos(strings.Replace(bucketLines, c[0], c[1], 1)), c[2]) })
	}
}
