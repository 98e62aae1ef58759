package talosnode

import (
	"context"
	"crypto/sha256"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const (
	memberFolder = constants.EtcdDataPath + "/member"
	databaseFile = memberFolder + "/snap/db"
)

// file gives its content, and is called without the machine's lock. It is nil for a folder.
type file func(context.Context) ([]byte, error)

func holding(content []byte) file {
	return func(context.Context) ([]byte, error) { return content, nil }
}

// files are those that the lab knows, by their paths.
func (n *Node) files() map[string]file {
	all := map[string]file{"/proc/sys/kernel/random/boot_id": holding([]byte(n.boot.id + "\n"))}
	if n.signed {
		all[constants.KubeletPKIDir], all[constants.KubeletPKIDir+"/kubelet-client-current.pem"] = nil, holding(nil)
	}
	if n.boot.active == nil || !n.boot.active.controlPlane() {
		return all
	}
	all[path.Dir(constants.EtcdDataPath)], all[constants.EtcdDataPath] = nil, nil
	if n.upload != nil {
		all[constants.EtcdRecoverySnapshotPath] = holding(n.upload)
	}
	// A service that has ended gives up its mount, so a partition of etcd's own then looks empty.
	if !n.holdsData() || n.boot.etcd.failed && slices.Contains(n.dedicated, etcdVolume) {
		return all
	}
	all[memberFolder], all[path.Dir(databaseFile)], all[databaseFile] = nil, nil, holding(n.halfWritten)
	if n.member != 0 {
		all[memberFolder+"/wal"], all[databaseFile] = nil, n.site.database
	}
	return all
}

func (s *Site) database(ctx context.Context) ([]byte, error) {
	snapshot, err := s.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return snapshot[:len(snapshot)-sha256.Size], nil
}

// Read ends a stream in the same way whether or not it has read the whole file.
func (machineAPI) Read(request *machine.ReadRequest, stream grpc.ServerStreamingServer[common.Data]) error {
	var cut bool
	found, err := answer(stream.Context(), func(n *Node) (file, error) {
		if cut = request.Path == databaseFile && n.faults[sim.CutUpload]; n.files()[request.Path] == nil {
			return nil, status.Errorf(codes.NotFound, "stat %s: no such file or directory", request.Path)
		}
		return n.files()[request.Path], nil
	})
	if err != nil {
		return err
	}
	content, err := found(stream.Context())
	if err != nil {
		return err
	}
	if cut {
		content = content[:len(content)/2]
	}
	return sendBytes(stream, content)
}

func sendBytes(stream grpc.ServerStreamingServer[common.Data], content []byte) error {
	for chunk := range slices.Chunk(content, 32<<10) {
		if err := stream.Send(&common.Data{Bytes: chunk}); err != nil {
			return err
		}
	}
	return nil
}

// List gives a folder, and then what is directly in it.
func (machineAPI) List(request *machine.ListRequest, stream grpc.ServerStreamingServer[machine.FileInfo]) error {
	root, broken := path.Clean(request.Root), false
	all, err := answer(stream.Context(), func(n *Node) (map[string]file, error) {
		broken = n.brokenVar && strings.HasPrefix(root, constants.EtcdDataPath)
		return n.files(), nil
	})
	if err != nil {
		return err
	}
	if broken {
		return stream.Send(&machine.FileInfo{Name: root, RelativeName: ".", Error: "input/output error"})
	}
	if _, found := all[root]; !found {
		return status.Errorf(codes.Unknown, "lstat %s: no such file or directory", root)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		info := &machine.FileInfo{Name: name, RelativeName: path.Base(name), IsDir: all[name] == nil}
		if name == root {
			info.RelativeName = "."
		} else if path.Dir(name) != root {
			continue
		}
		if !info.IsDir {
			content, err := all[name](stream.Context())
			if err != nil {
				return err
			}
			info.Size = int64(len(content))
		}
		if err := stream.Send(info); err != nil {
			return err
		}
	}
	return nil
}

// BreakFilesystem stops etcd, and makes its folder unreadable until it is wiped.
func (n *Node) BreakFilesystem() {
	n.change(func() { n.brokenVar = true })
}
