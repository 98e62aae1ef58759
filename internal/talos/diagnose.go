package talos

import (
	"context"
	"errors"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Components implements driver.Diagnoser.
func (d *Driver) Components(context.Context, string) ([]plan.Component, error) {
	return nil, errors.ErrUnsupported
}

// Log implements driver.Diagnoser.
func (d *Driver) Log(context.Context, string, string, driver.LogOptions, func(string)) error {
	return errors.ErrUnsupported
}
