package k3s

import (
	"context"
	"fmt"
)

// restoreMark lies outside K3s's folders, so that it outlasts their data and needs no K3s.
const restoreMark = stateDir + "/restore-mark"

// RestoreMark implements driver.Restorer.
func (d *Driver) RestoreMark(ctx context.Context, name string) ([]byte, error) {
	n, err := d.namedNode(name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	files, err := n.host.Read(ctx, []string{restoreMark})
	return files[restoreMark], err
}

// SetRestoreMark implements driver.Restorer.
func (d *Driver) SetRestoreMark(ctx context.Context, name string, mark []byte) error {
	n, err := d.namedNode(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	if mark != nil {
		err = put(ctx, n.host, restoreMark, 0o600, mark)
	} else {
		// A killed run may have left the plain snapshot on a server that a later run did not choose.
		err = n.host.Do(ctx, append(n.tidying(), removals(restoreMark)...))
	}
	if err != nil {
		return fmt.Errorf("write %s on %s: %w", restoreMark, name, err)
	}
	return nil
}

func (d *Driver) namedNode(name string) (*node, error) {
	if n := d.node(name); n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("cluster %s has no node %q", d.cluster.Folder, name)
}
