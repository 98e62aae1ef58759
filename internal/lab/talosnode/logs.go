package talosnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	controllerRuntime = "controller-runtime"
	// logChunk is small, so that a client meets lines that are split between replies.
	logChunk = 100
)

// logbook is what a boot has logged.
type logbook struct {
	logs map[string]*logFile
	// failing holds the last error of each controller that fails, as of the config failingUnder.
	failing      map[string]string
	failingUnder *machineConfig
}

type logFile struct{ lines []string }

func (f *logFile) add(line string) { f.lines = append(f.lines, line) }

// log registers a service's log.
func (b *logbook) log(id string) *logFile {
	if b.logs == nil {
		b.logs = map[string]*logFile{"machined": {}, "apid": {}, controllerRuntime: {}}
	}
	if b.logs[id] == nil {
		b.logs[id] = &logFile{}
	}
	return b.logs[id]
}

// convergeControllers logs what a new config does to the controllers. A real one repeats its failure for ever.
func (n *Node) convergeControllers() {
	b := n.boot
	if b.failingUnder == b.active {
		return
	}
	before := b.failing
	b.failing, b.failingUnder = n.failingControllers(), b.active
	say := func(level, message, name, failure string) {
		colour := map[string]int{"ERROR": 31, "INFO": 34, "DEBUG": 35}[level]
		fields := fmt.Sprintf(`"component": %q, "controller": %q`, controllerRuntime, name)
		if failure != "" {
			fields += fmt.Sprintf(`, "error": %q`, failure)
		}
		b.log(controllerRuntime).add(fmt.Sprintf("%s \x1b[%dm%s\x1b[0m %s {%s}",
			time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), colour, level, message, fields))
	}
	say("DEBUG", "controller starting", "config.MachineTypeController", "")
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if b.failing[name] == "" {
			say("DEBUG", "controller starting", name, "")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.failing)) {
		say("ERROR", "controller failed", name, b.failing[name])
		say("DEBUG", "restarting controller in 1.5s", name, "")
	}
}

func (machineAPI) LogsContainers(ctx context.Context, _ *emptypb.Empty) (*machine.LogsContainersResponse, error) {
	return answer(ctx, func(n *Node) (*machine.LogsContainersResponse, error) {
		n.boot.log(controllerRuntime)
		ids := slices.Sorted(maps.Keys(n.boot.logs))
		return &machine.LogsContainersResponse{Messages: []*machine.LogsContainer{{Ids: ids}}}, nil
	})
}

func (machineAPI) Logs(request *machine.LogsRequest, stream machine.MachineService_LogsServer) error {
	ctx := stream.Context()
	var file *logFile
	for sent := 0; ; {
		text, err := answer(ctx, func(n *Node) (text string, err error) {
			if n.catchUp(); file == nil {
				if file, err = n.findLog(request); err != nil {
					return "", err
				}
				if request.TailLines >= 0 {
					sent = max(0, len(file.lines)-int(request.TailLines))
				}
			}
			var fresh strings.Builder
			for ; sent < len(file.lines); sent++ {
				fresh.WriteString(file.lines[sent] + "\n")
			}
			return fresh.String(), nil
		})
		for chunk := range slices.Chunk([]byte(text), logChunk) {
			err = cmp.Or(err, stream.Send(&common.Data{Bytes: chunk}))
		}
		if err != nil || !request.Follow {
			return err
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (n *Node) findLog(request *machine.LogsRequest) (*logFile, error) {
	if request.Namespace == constants.SystemContainerdNamespace || request.Id == kubelet {
		if n.boot.log(controllerRuntime); n.boot.logs[request.Id] == nil {
			return nil, fmt.Errorf("log %q was not registered", request.Id)
		}
		return n.boot.logs[request.Id], nil
	}
	if err := checkNamespace(request.Namespace, request.Driver); err != nil {
		return nil, err
	}
	for _, name := range staticPods {
		for _, c := range orZero(n.boot.components[name]).containers {
			// Without its last part, an ID fits any container of that name.
			whole := n.podID(name) + ":" + name
			if id, fits := strings.CutPrefix(request.Id, whole); fits && strings.HasPrefix(":"+c.id, id) {
				return &c.logFile, nil
			}
		}
	}
	return nil, fmt.Errorf("container %q not found", request.Id)
}

func checkNamespace(namespace string, driver common.ContainerDriver) error {
	switch {
	case namespace == "":
		return status.Error(codes.InvalidArgument, "namespace can't be empty")
	case driver == common.ContainerDriver_CRI && namespace != constants.K8sContainerdNamespace:
		return errors.New("CRI inspector is supported only for K8s namespace")
	}
	return nil
}
