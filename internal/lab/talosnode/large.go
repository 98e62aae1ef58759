package talosnode

import (
	"context"
	"io"
)

// ServeSnapshot makes all machines of the site give this snapshot, such as one too large to write through etcd.
// Nobody may be taking a snapshot meanwhile.
func (n *Node) ServeSnapshot(write func(context.Context, io.Writer) error) { n.site.Snapshot = write }
