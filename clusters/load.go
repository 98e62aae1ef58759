package clusters

import (
	"errors"
	"io/fs"
	"path"
)

// Options says how to load a spec.
type Options struct {
	// Offline decrypts nothing. Placeholders stand in, and change when the ciphertext does.
	Offline bool
}

// List returns the folders under clusters/ that hold a cluster.yaml, sorted.
func List(fsys fs.FS) ([]string, error) {
	matches, err := fs.Glob(fsys, "clusters/*/cluster.yaml")
	for i, match := range matches {
		matches[i] = path.Base(path.Dir(match))
	}
	return matches, err
}

// Load reads clusters/folder/cluster.yaml. Its error is Problems.
func Load(fsys fs.FS, folder string, opts Options) (*Cluster, error) {
	return nil, errors.ErrUnsupported
}

// Files returns the paths that a spec depends on.
func Files(fsys fs.FS, folder string) []string { return nil }

// Position returns where the spec sets a path.
func (c *Cluster) Position(path string) Position {
	return Position{File: "clusters/" + c.Folder + "/cluster.yaml"}
}
