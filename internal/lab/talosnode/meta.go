package talosnode

import (
	"context"
	"fmt"
	"maps"
	"math"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// EventMeta records a write to a key of META, or its removal.
const EventMeta = "meta"

var errMetaKey = status.Error(codes.InvalidArgument, "key must be a uint8")

func (machineAPI) MetaWrite(
	ctx context.Context, request *machine.MetaWriteRequest,
) (*machine.MetaWriteResponse, error) {
	return answer(ctx, func(n *Node) (*machine.MetaWriteResponse, error) {
		if request.Key > math.MaxUint8 {
			return nil, errMetaKey
		}
		n.record(EventMeta, fmt.Sprintf("write %#02x", request.Key))
		n.meta[uint8(request.Key)] = string(request.Value)
		n.publishMeta()
		return &machine.MetaWriteResponse{Messages: []*machine.MetaWrite{{}}}, nil
	})
}

func (machineAPI) MetaDelete(
	ctx context.Context, request *machine.MetaDeleteRequest,
) (*machine.MetaDeleteResponse, error) {
	return answer(ctx, func(n *Node) (*machine.MetaDeleteResponse, error) {
		if request.Key > math.MaxUint8 {
			return nil, errMetaKey
		}
		if _, found := n.meta[uint8(request.Key)]; !found {
			return nil, status.Error(codes.NotFound, "meta key not found")
		}
		n.record(EventMeta, fmt.Sprintf("delete %#02x", request.Key))
		delete(n.meta, uint8(request.Key))
		n.publishMeta()
		return &machine.MetaDeleteResponse{Messages: []*machine.MetaDelete{{}}}, nil
	})
}

func (n *Node) publishMeta() {
	var all []resource.Resource
	for tag, value := range n.meta {
		key := runtime.NewMetaKey(runtime.NamespaceName, runtime.MetaKeyTagToID(tag))
		key.TypedSpec().Value = value
		all = append(all, key)
	}
	n.putAll(runtime.MetaKeyType, all)
}

// SetMeta writes a key of META, as the machine's owner may.
func (n *Node) SetMeta(key uint8, value string) {
	n.change(func() {
		if n.meta[key] = value; n.boot != nil {
			n.publishMeta()
		}
	})
}

// Meta returns what META holds.
func (n *Node) Meta() map[uint8]string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.meta)
}
