package k3s

import (
	"context"
	"errors"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
)

// CheckSnapshot implements driver.Restorer.
func (d *Driver) CheckSnapshot(driver.Snapshot) driver.Proposal { return driver.Proposal{} }

// RestoreMark implements driver.Restorer.
func (d *Driver) RestoreMark(context.Context, string) ([]byte, error) { return nil, nil }

// SetRestoreMark implements driver.Restorer.
func (d *Driver) SetRestoreMark(context.Context, string, []byte) error { return errors.ErrUnsupported }

// Secrets implements driver.RestoreProposer.
func (o *observation) Secrets() []datastore.Secret { return nil }

// ProposeRestore implements driver.RestoreProposer.
func (o *observation) ProposeRestore(context.Context, driver.View, driver.Restore) (driver.Proposal, error) {
	return driver.Proposal{}, errors.ErrUnsupported
}
