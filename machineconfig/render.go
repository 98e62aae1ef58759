// Package machineconfig renders the configuration of each node of a cluster.
//
// The output depends on the spec alone: not on the time, the network or our release. The package touches no
// file and no network.
package machineconfig

import (
	"io/fs"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// Rendered is the configuration of a cluster's nodes. It holds the cluster's secrets.
type Rendered struct {
	// Nodes has an entry for each node of the spec, in the spec's order.
	Nodes    []NodeConfig
	Warnings clusters.Problems
}

// NodeConfig is the configuration of one node. A Talos node has exactly one file.
type NodeConfig struct {
	Node  string
	Files []File
}

// File is one file of a node's configuration.
type File struct {
	// Name is relative to the cluster's folder in the output of "gitopsctl render",
	// such as "cp1.yaml" or "server1/config.yaml".
	Name string
	// Path is where the file lives on a K3s host. It is empty for Talos.
	Path    string
	Mode    fs.FileMode
	Content []byte
}

// Render generates and validates the configuration of every node.
// Its error is a [clusters.Problems].
func Render(c *clusters.Cluster) (*Rendered, error) {
	if c.K3s != nil {
		return renderK3s(c)
	}
	return renderTalos(c)
}
