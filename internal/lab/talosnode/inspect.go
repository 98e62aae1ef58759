package talosnode

import (
	"context"
	"maps"
	"slices"
	"time"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func (machineAPI) Version(ctx context.Context, _ *emptypb.Empty) (*machine.VersionResponse, error) {
	return answer(ctx, func(n *Node) (*machine.VersionResponse, error) {
		if n.boot.active == nil && n.image.minor < 13 {
			return nil, status.Error(codes.Unimplemented, "API is not implemented in maintenance mode")
		}
		return &machine.VersionResponse{Messages: []*machine.Version{{
			Version:  &machine.VersionInfo{Tag: n.image.version, Os: "linux", Arch: "amd64"},
			Platform: &machine.PlatformInfo{Name: n.image.platform, Mode: "metal"},
			Features: &machine.FeaturesInfo{Rbac: true},
		}}}, nil
	})
}

const keptEvents = 64

// service is the kubelet or etcd, as Talos's init reports it.
type service struct {
	running, healthy bool
	// exited is true once it has failed by itself. Talos then calls it unhealthy.
	exited bool
	events []*machine.ServiceEvent
}

func (s *service) note(state, message string) {
	s.events = append(s.events, &machine.ServiceEvent{State: state, Msg: message, Ts: timestamppb.Now()})
	s.events = s.events[max(0, len(s.events)-keptEvents):]
}

// noteOnce is note for a state that lasts.
func (s *service) noteOnce(state, message string) {
	if len(s.events) == 0 || s.events[len(s.events)-1].Msg != message {
		s.note(state, message)
	}
}

func (n *Node) setService(name string, running, healthy bool) {
	s := n.boot.services[name]
	switch {
	case s == nil:
		s = &service{}
		n.boot.services[name] = s
		s.note("Preparing", "Running pre state")
	case s.running == running && s.healthy == healthy:
		return
	}
	switch {
	case running && !s.running:
		s.note("Running", "Started task "+name)
		n.boot.log(name).add(n.greeting(name, time.Now()))
	case !running && s.running:
		s.note("Waiting", "Task stopped, going to restart")
	}
	switch {
	case running && healthy:
		s.note("Running", "Health check successful")
	case running:
		s.note("Running", "Health check failed")
	}
	s.running, s.healthy = running, healthy
	published := v1alpha1.NewService(name)
	*published.TypedSpec() = v1alpha1.ServiceSpec{Running: running, Healthy: healthy, Unknown: !running}
	n.put(published)
}

func (machineAPI) ServiceList(ctx context.Context, _ *emptypb.Empty) (*machine.ServiceListResponse, error) {
	return answer(ctx, func(n *Node) (*machine.ServiceListResponse, error) {
		n.catchUp()
		list, services := &machine.ServiceList{}, n.extensionServices()
		maps.Copy(services, n.boot.services)
		for _, name := range slices.Sorted(maps.Keys(services)) {
			s := services[name]
			last := s.events[len(s.events)-1]
			list.Services = append(list.Services, &machine.ServiceInfo{
				Id: name, State: last.State, Events: &machine.ServiceEvents{Events: slices.Clone(s.events)},
				Health: &machine.ServiceHealth{
					Unknown: !s.running && !s.exited, Healthy: s.healthy, LastChange: last.Ts,
				},
			})
		}
		return &machine.ServiceListResponse{Messages: []*machine.ServiceList{list}}, nil
	})
}

// stateAPI serves a machine's resources, for reading only.
type stateAPI struct {
	cosi.UnimplementedStateServer
}

func resourcesFor(ctx context.Context, kind string) (*server.State, error) {
	call := callOf(ctx)
	definition, known := definitions[kind]
	if !known {
		return nil, status.Errorf(codes.PermissionDenied, "resource type %q is not supported", kind)
	}
	if definition.Sensitivity == meta.Sensitive && !call.roles.Includes(role.Admin) {
		return nil, errNotAuthorized
	}
	if kind == k8s.StaticPodStatusType {
		call.node.during(call.boot, call.node.publishPods)
	}
	return server.NewState(call.boot.state), nil
}

func (stateAPI) Get(ctx context.Context, request *cosi.GetRequest) (*cosi.GetResponse, error) {
	resources, err := resourcesFor(ctx, request.Type)
	if err != nil {
		return nil, err
	}
	if call := callOf(ctx); call.node.server == nil {
		if reply, found := getWithoutYAML(ctx, call.boot.state, request); found {
			return reply, nil
		}
	}
	return resources.Get(ctx, request)
}

// getWithoutYAML spares a machine without sockets the form that only talosctl reads, and that costs the most.
func getWithoutYAML(ctx context.Context, resources state.State, request *cosi.GetRequest) (*cosi.GetResponse, bool) {
	found, err := resources.Get(ctx,
		resource.NewMetadata(request.Namespace, request.Type, request.Id, resource.VersionUndefined))
	if err != nil {
		return nil, false
	}
	encoded, err := protobuf.FromResource(found, protobuf.WithoutYAML())
	must(err)
	message, err := encoded.Marshal()
	must(err)
	return &cosi.GetResponse{Resource: message}, true
}

func (stateAPI) List(request *cosi.ListRequest, stream cosi.State_ListServer) error {
	resources, err := resourcesFor(stream.Context(), request.Type)
	if err != nil {
		return err
	}
	return resources.List(request, stream)
}

func (stateAPI) Watch(request *cosi.WatchRequest, stream cosi.State_WatchServer) error {
	resources, err := resourcesFor(stream.Context(), request.Type)
	if err != nil {
		return err
	}
	return resources.Watch(request, stream)
}
