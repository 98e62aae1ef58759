package sim

import (
	"context"
	"errors"
	"io"
	"maps"
	"strings"
	"sync"
)

// Datastore is what holds the cluster's data.
func (k *Kubernetes) Datastore() Datastore {
	if k.Memory != nil {
		return &k.Memory.keys
	}
	return k
}

// rawKeys is the datastore beside a MemoryAPI. It has the keys that machines store, and none of the API's objects.
type rawKeys struct {
	mu   sync.Mutex
	keys map[string][]byte
}

func (r *rawKeys) Snapshot(ctx context.Context, to io.Writer) error {
	keys, _ := r.Keys(ctx, "")
	// Every API server's etcd has this one.
	keys["/registry/health"] = nil
	return WriteSnapshot(to, keys, int64(len(keys))+1)
}

func (r *rawKeys) Keys(_ context.Context, prefix string) (map[string][]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	keys := map[string][]byte{}
	maps.Copy(keys, r.keys)
	maps.DeleteFunc(keys, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
	return keys, nil
}

func (r *rawKeys) set(_ context.Context, key string, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keys == nil {
		r.keys = map[string][]byte{}
	}
	if r.keys[key] = value; value == nil {
		delete(r.keys, key)
	}
	return nil
}

var errNoRestore = errors.New("an API server in memory cannot lose or regain its data")

func (*rawKeys) restore([]byte, bool) error      { return errNoRestore }
func (*rawKeys) replace(map[string][]byte) error { return errNoRestore }
