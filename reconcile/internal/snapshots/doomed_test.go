package snapshots

import (
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestAPodsOwnFoldersAreEphemeral(t *testing.T) {
	const volumes = "/var/lib/kubelet/pods/0b1d/volumes/"
	mounts := []*mountinfo.Info{
		{Mountpoint: "/", Root: "/", FSType: "overlay"},
		{Mountpoint: "/data", Root: volumes + "kubernetes.io~empty-dir/data", FSType: "xfs"},
		{Mountpoint: "/data/snapshots", Root: "/", FSType: "nfs4"},
		{Mountpoint: "/memory", Root: "/", FSType: "tmpfs"},
		{Mountpoint: "/claim", Root: "/opt/local-path-provisioner/pvc-1", FSType: "ext4"},
	}
	for dir, want := range map[string]bool{
		"/home": true, "/data/history": true, "/data/snapshots-old": true, "/memory/a": true,
		"/data/snapshots": false, "/claim/snapshots": false,
	} {
		if isEphemeral(dir, mounts) != want {
			t.Errorf("%s: want %t", dir, want)
		}
	}
}
