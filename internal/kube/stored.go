package kube

import (
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
)

// ErrFormat means that our state in the cluster is damaged or from a newer release.
var ErrFormat = errors.New("unreadable format")

// DecodeStored refuses a newer format, whose extra fields a rewrite would lose.
func DecodeStored[T any](text []byte, known int, into *T) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &head); err != nil {
		return fmt.Errorf("%w: %w", ErrFormat, err)
	}
	if head.Version < 1 || head.Version > known {
		return fmt.Errorf("%w: version %d, and this gitopsctl reads up to version %d", ErrFormat, head.Version, known)
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%w: %w", ErrFormat, err)
	}
	return nil
}

// untilUncontested repeats a read and its write until no other write has come between them.
func untilUncontested(update func() error) error {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	backoff := retry.DefaultRetry
	backoff.Steps, backoff.Jitter = 30, 5
	return retry.OnError(backoff, raced, update)
}
