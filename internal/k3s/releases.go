package k3s

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
)

// Releases is where K3s binaries come from.
type Releases interface {
	// Checksum returns a binary's SHA-256, and whether the lock file vouches for it.
	Checksum(ctx context.Context, version string, arch k3sconf.Arch) (sha256 string, locked bool, err error)
	// Binary returns the binary that has this digest.
	Binary(ctx context.Context, version string, arch k3sconf.Arch, sha256 string) ([]byte, error)
}

// downloads gets releases through the cluster's mirrors, lock file and cache.
type downloads struct {
	client *download.Client

	// The nodes of a rollout share one copy in memory.
	mu       sync.Mutex
	binaries map[string][]byte
}

func (d *downloads) Checksum(ctx context.Context, version string, arch k3sconf.Arch) (string, bool, error) {
	list, file, err := d.client.Read(ctx, arch.ChecksumURL(version))
	if err != nil {
		return "", false, err
	}
	sum, err := arch.Checksum(list)
	if err != nil {
		return "", false, fmt.Errorf("%s: %w", arch.ChecksumURL(version), err)
	}
	return sum, file.Locked, nil
}

func (d *downloads) Binary(ctx context.Context, version string, arch k3sconf.Arch, sha256 string) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if content, known := d.binaries[sha256]; known {
		return content, nil
	}
	file, err := d.client.GetPinned(ctx, arch.BinaryURL(version), sha256)
	if err != nil {
		return nil, fmt.Errorf("fetch K3s %s and verify its checksum: %w", version, err)
	}
	content, err := os.ReadFile(file.Path)
	if err == nil {
		d.binaries[sha256] = content
	}
	return content, err
}
