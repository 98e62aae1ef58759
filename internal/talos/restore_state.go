package talos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/cosi-project/runtime/pkg/safe"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

const (
	memberFolder = constants.EtcdDataPath + "/member"
	databaseFile = memberFolder + "/snap/db"
)

// etcdDisk is a control plane's etcd service and its data folder, at one moment.
type etcdDisk struct {
	*node
	// err says why nothing else is known.
	err  error
	boot string
	// leaving is true while the machine resets, reboots or shuts down.
	leaving bool
	service *machineapi.ServiceInfo
	// holds is true when the folder has anything in it, and hasLog when that includes etcd's log.
	holds, hasLog bool
}

func (n *node) readEtcdDisk(ctx context.Context) etcdDisk {
	disk := etcdDisk{node: n}
	err := n.reread(ctx, func(ctx context.Context, c *client.Client) (err error) {
		if disk.boot, err = readBoot(ctx, c); err != nil {
			return err
		}
		machine, err := safe.StateGetByID[*runtime.MachineStatus](ctx, c.COSI, runtime.MachineStatusID)
		if err != nil {
			return failed("read the machine's status", err)
		}
		stage := machine.TypedSpec().Stage
		disk.leaving = stage != runtime.MachineStageBooting && stage != runtime.MachineStageRunning
		// The service comes first: its volume is mounted by the time that it prepares.
		if disk.service, err = readService(ctx, c, "etcd"); err != nil {
			return err
		}
		entries, err := listFolder(ctx, c, constants.EtcdDataPath)
		if disk.holds = len(entries) > 0; disk.holds {
			disk.hasLog, err = folderHas(ctx, c, memberFolder, "wal")
		}
		if err != nil && !unanswered(err) {
			// A broken filesystem is not an empty one, and is what a wipe mends.
			disk.holds, disk.hasLog, err = true, true, nil
		}
		return err
	})
	if err != nil {
		return etcdDisk{node: n, err: err}
	}
	return disk
}

func readEtcdDisks(ctx context.Context, readings []*reading) []etcdDisk {
	return parallel.Read(readings, func(r *reading) etcdDisk { return r.readEtcdDisk(ctx) })
}

// empty is proved only while the service waits to join. Before and after, the volume may not be mounted.
func (d etcdDisk) empty() bool {
	return d.service.GetState() == "Preparing" && !d.holds && !d.leaving
}

// gaveUp reports whether the service has ended, as it does after half an hour without a cluster to join. Only a
// reboot starts it again.
func (d etcdDisk) gaveUp() bool {
	return slices.Contains([]string{"Failed", "Finished"}, d.service.GetState()) && !d.leaving
}

// halfWritten is what a recovery leaves that failed or lost its power. It writes the log last, so nothing has served.
func (d etcdDisk) halfWritten() bool {
	return d.holds && !d.hasLog && !d.leaving && d.service != nil &&
		!slices.Contains([]string{"Preparing", "Running"}, d.service.GetState())
}

func (d etcdDisk) String() string {
	switch {
	case d.err != nil:
		return d.err.Error()
	case d.leaving:
		return "it is going down"
	case d.service == nil:
		return "its etcd service is not loaded"
	case d.gaveUp():
		return d.failure()
	}
	return fmt.Sprintf("its etcd service is in the state %.20s", d.service.GetState())
}

// failures are the parts of a failed etcd service's last words that we recognise, and our words for them.
var failures = []recognised{
	{"no space left", "its disk is full"},
	{"error verifying snapshot", "etcd cannot open the snapshot"},
	{"sha256", "the snapshot did not arrive whole"},
	{"error recovering from the snapshot", "etcd could not recover from the snapshot"},
	{"failed to pull image", "it cannot pull etcd's image"},
	{"failed to build initial etcd cluster", "it has given up on finding an etcd to join"},
}

func (d etcdDisk) failure() string {
	if events := d.service.GetEvents().GetEvents(); len(events) > 0 {
		if reason, found := recognise(events[len(events)-1].GetMsg(), failures); found {
			return reason
		}
	}
	return "its etcd service has ended; gitopsctl logs says why"
}

// listFolder returns what is in a folder. One that does not exist is empty.
func listFolder(ctx context.Context, c *client.Client, folder string) (entries []*machineapi.FileInfo, _ error) {
	stream, err := c.LS(ctx, &machineapi.ListRequest{Root: folder})
	for err == nil {
		var entry *machineapi.FileInfo
		switch entry, err = stream.Recv(); {
		case err != nil:
		case entry.GetName() == folder && entry.GetError() != "":
			err = errors.New(entry.GetError())
		// A partition of its own has a lost+found on some filesystems.
		case entry.GetName() != folder && path.Base(entry.GetName()) != "lost+found":
			entries = append(entries, entry)
		}
	}
	if errors.Is(err, io.EOF) || isMissingFile(err) {
		return entries, nil
	}
	return nil, failed("list "+folder, err)
}

// fileSize returns -1 for a file that does not exist.
func (n *node) fileSize(ctx context.Context, file string) (size int64, err error) {
	err = n.reread(ctx, func(ctx context.Context, c *client.Client) error {
		entries, err := listFolder(ctx, c, path.Dir(file))
		size = -1
		for _, entry := range entries {
			if entry.GetName() == file {
				size = entry.GetSize()
			}
		}
		return err
	})
	return size, err
}
