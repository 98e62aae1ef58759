package pullrequest

import (
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestAPullRequestCannotChangeTheBucket(t *testing.T) {
	with := func(change func(*clusters.Snapshots)) *clusters.Cluster {
		c := &clusters.Cluster{Folder: "a"}
		c.Rollout.Snapshots.Keep = 5
		c.Rollout.Snapshots.S3 = &clusters.S3{Endpoint: "http://127.0.0.1:1", Bucket: "one"}
		change(&c.Rollout.Snapshots)
		return c
	}
	before, none := with(func(*clusters.Snapshots) {}), with(func(s *clusters.Snapshots) { s.S3 = nil })
	for name, change := range map[string]func(*clusters.Snapshots){
		"endpoint": func(s *clusters.Snapshots) { s.S3.Endpoint = "http://127.0.0.2:1" },
		"bucket":   func(s *clusters.Snapshots) { s.S3.Bucket = "two" },
		"prefix":   func(s *clusters.Snapshots) { s.S3.Prefix = "public" },
		"keep":     func(s *clusters.Snapshots) { s.Keep = 1 },
	} {
		if after := with(change); len(checkSnapshots(before, after)) != 1 || reach(after) == reach(before) {
			t.Errorf("another %s is accepted", name)
		}
	}
	if checkSnapshots(before, with(func(s *clusters.Snapshots) { s.S3.AccessKeyID = "another secret" })) == nil {
		t.Error("other credentials are accepted")
	}
	if checkSnapshots(none, before) == nil {
		t.Error("a first bucket is accepted")
	}
	for _, after := range []*clusters.Cluster{none, with(func(s *clusters.Snapshots) { s.Keep++ })} {
		if refused := checkSnapshots(before, after); refused != nil {
			t.Errorf("refused: %q", refused)
		}
	}
}
