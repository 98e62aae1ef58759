// Package live imports a running cluster. It only reads: the user's talosconfig, and the nodes over the Talos API,
// the Kubernetes API or SSH.
package live

import (
	"context"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/adopt"
)

// source stands in an error where a file's name would.
const source = "the live cluster"

// TalosOptions say which Talos cluster to import.
type TalosOptions struct {
	// Folder names the cluster's folder; the default is its clusterName.
	Folder string
	// Talosconfig and Context default to talosctl's own.
	Talosconfig string
	Context     string
	// Nodes are addresses to read besides those that are found. Skip are names or addresses to leave out.
	Nodes []string
	Skip  []string
	// KeepReferences is as in [importer.Draft].
	KeepReferences bool
}

// Talos reads a Talos cluster, and returns a spec that renders the configs that its nodes have.
func Talos(ctx context.Context, options TalosOptions) (*importer.Draft, error) {
	login, err := readTalosconfig(options.Talosconfig, options.Context)
	if err != nil {
		return nil, err
	}
	s := &survey{login: login, skip: options.Skip}
	if err := s.run(ctx, options.Nodes); err != nil {
		return nil, err
	}
	d := importer.New(options.Folder, source)
	d.Notes, d.KeepReferences = s.notes, options.KeepReferences
	machines := make([]*adopt.Machine, len(s.machines))
	for i, m := range s.machines {
		machines[i] = &m.Machine
	}
	return d, adopt.Cluster(d, machines)
}
