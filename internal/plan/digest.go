package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Digest hashes the parts so that no two lists of them collide.
func Digest(parts ...string) string {
	sum := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
