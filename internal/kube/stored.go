package kube

import (
	"encoding/json"
	"errors"
	"fmt"
)

// ErrFormat means that our state in the cluster is damaged or from a newer release.
var ErrFormat = errors.New("unreadable format")

// decodeStored refuses a newer format, whose extra fields a rewrite would lose.
func decodeStored[T Record | Mark](text []byte, known int, into *T) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &head); err != nil {
		return fmt.Errorf("%w: %w", ErrFormat, err)
	}
	if head.Version != known {
		return fmt.Errorf("%w: version %d, and this gitopsctl reads version %d", ErrFormat, head.Version, known)
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%w: %w", ErrFormat, err)
	}
	return nil
}
