package talosnode

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func (b *bench) readAll(stream io.ReadCloser, err error) []byte {
	b.Helper()
	b.must(err)
	defer stream.Close()
	content, err := io.ReadAll(stream)
	b.must(err)
	return content
}

// snapshot is empty if the member gives none within a minute.
func (b *bench) snapshot(c *client.Client) []byte {
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	return b.readAll(c.EtcdSnapshot(ctx, &machine.EtcdSnapshotRequest{}))
}

func (b *bench) wipe(nodes ...*Node) {
	for _, n := range nodes {
		volumes := []*machine.ResetPartitionSpec{{Label: constants.EphemeralPartitionLabel, Wipe: true}}
		b.must(dial(n, b.trust).ResetGeneric(b.Context(),
			&machine.ResetRequest{Reboot: true, SystemPartitionsToWipe: volumes}))
	}
	time.Sleep(5 * time.Second)
}

func (b *bench) recover(c *client.Client, snapshot []byte, skipHash bool) error {
	_, err := c.EtcdRecover(b.Context(), bytes.NewReader(snapshot))
	b.must(err)
	err = c.Bootstrap(b.Context(), &machine.BootstrapRequest{RecoverEtcd: true, RecoverSkipHashCheck: skipHash})
	time.Sleep(10 * time.Second)
	return err
}

func (b *bench) wantEtcd(c *client.Client, state, says string) {
	b.Helper()
	found, err := c.ServiceInfo(b.Context(), "etcd")
	b.must(err)
	events := found[0].Service.Events.Events
	if last := events[len(events)-1]; last.State != state || !strings.Contains(last.Msg, says) {
		b.Errorf("want %s with %q, got %v", state, says, last)
	}
}

func (b *bench) wantMembers(names ...string) {
	b.Helper()
	var got []string
	for _, member := range b.site.Cluster.Etcd().Members {
		if member.Up && !member.Learner {
			got = append(got, member.Node)
		}
	}
	if slices.Sort(got); !slices.Equal(got, names) {
		b.Errorf("want the voters %v, got %v", names, got)
	}
}

func TestRecovery(t *testing.T) {
	onBench(t, "one that is wiped alone joins the old etcd", "v1.12.6", func(b *bench) {
		b.running(3)
		b.wipe(b.nodes[0])
		b.wantMembers("cp1", "cp2", "cp3")
		b.wantEvents(sim.EventDataErased)
	})
	onBench(t, "one that is not wiped stays apart", "v1.12.6", func(b *bench) {
		last := b.running(3)
		b.must(b.site.Cluster.PutKey(b.Context(), "/first", nil))
		snapshot := b.snapshot(last)
		b.must(b.site.Cluster.PutKey(b.Context(), "/later", nil))
		b.wipe(b.nodes[:2]...)
		b.must(b.recover(dial(b.nodes[0], b.trust), snapshot, false))
		b.wantMembers("cp1", "cp2")
		keys, err := b.site.Cluster.Keys(b.Context(), "/")
		b.must(err)
		if _, later := keys["/later"]; later || keys["/first"] == nil {
			b.Errorf("the later key is there: %t, among %d", later, len(keys))
		}
		b.wipe(b.nodes[2])
		b.wantMembers("cp1", "cp2", "cp3")
	})
	onBench(t, "only a member that has had a quorum gives a snapshot", "v1.12.6", func(b *bench) {
		last := b.running(3)
		b.wipe(b.nodes[:2]...)
		snapshot := b.snapshot(last)
		b.must(b.nodes[2].Inject(sim.Reboot))
		time.Sleep(5 * time.Second)
		database := b.readAll(last.Read(b.Context(), databaseFile))
		if later := b.snapshot(last); len(later) > 0 || len(snapshot) != len(database)+sha256.Size {
			b.Errorf("got %d bytes, then %d, and a database of %d", len(snapshot), len(later), len(database))
		}
	})
	onBench(t, "a bad snapshot is accepted, and fails later", "v1.12.6", func(b *bench) {
		c := b.running(1)
		snapshot := b.snapshot(c)
		bare := snapshot[:len(snapshot)-sha256.Size]
		b.wipe(b.nodes...)
		b.wantEvents(sim.EventDataErased, "cp1")
		b.must(b.recover(c, []byte("no database"), false))
		b.wantEtcd(c, "Failed", "error verifying snapshot")
		b.must(b.recover(c, bare, false))
		b.wantEtcd(c, "Failed", "error recovering from the snapshot")
		b.wantError(b.recover(c, snapshot, false), codes.AlreadyExists, "not empty")
		b.wipe(b.nodes...)
		b.must(b.recover(c, bare, true))
		b.wantMembers("cp1")
	})
	onBench(t, "an empty one gives up, and a wipe spares META", "v1.12.6", func(b *bench) {
		c := b.running(1)
		b.must(c.MetaWrite(b.Context(), 0x0c, []byte("kept")))
		b.wipe(b.nodes...)
		b.wantEtcd(c, "Preparing", "")
		time.Sleep(joinTimeout)
		b.wantEtcd(c, "Failed", "failed to build initial etcd cluster")
		b.must(c.MetaDelete(b.Context(), 0x0c))
		b.wantError(c.MetaDelete(b.Context(), 0x0c), codes.NotFound, "")
	})
}
