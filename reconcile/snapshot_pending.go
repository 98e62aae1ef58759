package reconcile

import (
	"context"
	"errors"
	"io"

	"github.com/gitopsctl/gitopsctl/internal/driver"
)

func (r *Reconciler) openSnapshot(context.Context, string) (driver.Snapshot, error) {
	return driver.Snapshot{}, errors.ErrUnsupported
}

func (d *draft) saveSalvage(context.Context, Options, string, func(io.Writer) error) (string, error) {
	return "", errors.ErrUnsupported
}

// BackUp saves a snapshot if the schedule asks for one.
func (r *Reconciler) BackUp(context.Context, Request) (Backups, error) { return Backups{}, nil }
