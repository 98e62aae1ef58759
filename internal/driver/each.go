package driver

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// atOnce bounds the open connections of one cluster.
const atOnce = 128

// Each reads all items in parallel, so that a plan takes about as long as its slowest node.
func Each[In, Out any](items []In, read func(In) Out) []Out {
	results := make([]Out, len(items))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, item := range items {
		group.Go(func() error {
			results[i] = read(item)
			return nil
		})
	}
	_ = group.Wait()
	return results
}

// Digest hashes the parts so that no two lists of them collide.
func Digest(parts ...string) string {
	sum := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
