package sim

import (
	"context"
	"io"
)

// Datastore holds a cluster's data: the real etcd of Kubernetes, or FakeData.
type Datastore interface {
	// Snapshot writes etcd's database, followed by its SHA-256.
	Snapshot(ctx context.Context, to io.Writer) error
	// Keys returns the keys that start with prefix, with their values as they are stored.
	Keys(ctx context.Context, prefix string) (map[string][]byte, error)

	// set deletes the key if the value is nil.
	set(ctx context.Context, key string, value []byte) error
	// restore changes nothing if it fails on the snapshot.
	restore(snapshot []byte, skipHash bool) error
	replace(keys map[string][]byte) error
}

// Snapshot writes etcd's database, followed by its SHA-256.
func (c *Cluster) Snapshot(ctx context.Context, to io.Writer) error {
	return c.Data.Snapshot(ctx, to)
}

// Keys returns the keys that start with prefix, with their values as they are stored.
func (c *Cluster) Keys(ctx context.Context, prefix string) (map[string][]byte, error) {
	return c.Data.Keys(ctx, prefix)
}

// PutKey writes a key that is no Kubernetes object's.
func (c *Cluster) PutKey(ctx context.Context, key string, value []byte) error {
	c.used.Store(true)
	return c.Data.set(ctx, key, append([]byte{}, value...))
}

// DeleteKey deletes a key that PutKey wrote.
func (c *Cluster) DeleteKey(ctx context.Context, key string) error {
	return c.Data.set(ctx, key, nil)
}

// EraseData leaves the data of a cluster that has just been founded. It does nothing if that is what there is.
// Like RestoreData and ImportData it leaves etcd's members alone, and takes seconds where the servers are real.
func (c *Cluster) EraseData(_ context.Context, node string) error {
	c.replacing.Lock()
	defer c.replacing.Unlock()
	if !c.used.Load() {
		return nil
	}
	return c.replaceData(node, EventDataErased, func() error { return c.Data.replace(nil) })
}

// RestoreData takes the data back to a snapshot. A bad or missing hash fails as in etcd, and changes nothing.
func (c *Cluster) RestoreData(_ context.Context, node string, snapshot []byte, skipHash bool) error {
	c.replacing.Lock()
	defer c.replacing.Unlock()
	return c.replaceData(node, EventDataRestored, func() error { return c.Data.restore(snapshot, skipHash) })
}

// ImportData replaces all keys.
func (c *Cluster) ImportData(_ context.Context, node string, keys map[string][]byte) error {
	c.replacing.Lock()
	defer c.replacing.Unlock()
	return c.replaceData(node, EventDataRestored, func() error { return c.Data.replace(keys) })
}

// DataEpoch counts how often the data has been replaced. What one remembers of the objects holds within an epoch only.
func (c *Cluster) DataEpoch() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

// replaceData lets nobody see the data meanwhile. The controllers start anew, since their caches cannot go back.
func (c *Cluster) replaceData(node, event string, replace func() error) error {
	if c.closed {
		return context.Canceled
	}
	c.stopControllers()
	defer c.startControllers()
	c.update(func() bool {
		c.dark, c.ready = true, nil
		return true
	})
	err := replace()
	c.update(func() bool {
		if c.dark = false; err == nil {
			c.epoch++
			c.used.Store(event != EventDataErased)
			c.Kube.Mapper.Reset()
			c.Record(node, event, "")
		}
		return true
	})
	return err
}
