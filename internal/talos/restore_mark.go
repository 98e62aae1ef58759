package talos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/meta"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
)

// notePrefix tells our value in META from the user's own.
const notePrefix = "gitopsctl-restore:"

// userKeys are the keys of META that Talos leaves to its users, who most often take the first.
var userKeys = []uint8{meta.UserReserved3, meta.UserReserved2, meta.UserReserved1}

// note is what a control plane keeps in META during a restore. A wipe of /var spares it.
type note struct {
	// Mark is the engine's.
	Mark []byte `json:"mark,omitempty"`
	// EmptiedFor names the snapshot for which this very machine was proved empty. One that was away at the time
	// lacks it, and may hold the data from before.
	EmptiedFor string `json:"emptiedFor,omitempty"`
}

// noteSlot is the key that holds the note or, without one, a key that is free. The key is 0 if there is neither.
type noteSlot struct {
	note
	key   uint8
	taken bool
}

func readMeta(ctx context.Context, c *client.Client) (map[string]string, error) {
	list, err := safe.StateListAll[*runtime.MetaKey](ctx, c.COSI)
	if err != nil {
		return nil, failed("list the keys of META", err)
	}
	values := map[string]string{}
	for key := range list.All() {
		values[key.Metadata().ID()] = key.TypedSpec().Value
	}
	return values, nil
}

func readNote(ctx context.Context, c *client.Client) (noteSlot, error) {
	values, err := readMeta(ctx, c)
	if err != nil {
		return noteSlot{}, err
	}
	return findNote(values)
}

func findNote(values map[string]string) (slot noteSlot, _ error) {
	for _, key := range userKeys {
		value, used := values[runtime.MetaKeyTagToID(key)]
		if text, ours := strings.CutPrefix(value, notePrefix); ours {
			slot.key, slot.taken = key, true
			if json.Unmarshal([]byte(text), &slot.note) != nil {
				return slot, fmt.Errorf("the restore mark in its META is damaged; talosctl meta delete %s removes it",
					runtime.MetaKeyTagToID(key))
			}
			return slot, nil
		}
		// A restore takes the marks back too, so nothing is left to undo.
		if (!used || strings.HasPrefix(value, wayBackPrefix)) && slot.key == 0 {
			slot.key = key
		}
	}
	return slot, nil
}

var errNoFreeKey = errors.New("all three user keys of its META are taken, and a restore needs one for its mark")

// changeMeta repeats a change until the node, which has proved who it is, has answered.
func (n *node) changeMeta(
	ctx context.Context, change func(_ context.Context, _ *client.Client, values map[string]string) error,
) (err error) {
	write := func(ctx context.Context, c *client.Client) error {
		name, err := n.identify(ctx, c)
		if err != nil {
			return err
		}
		if name != n.kubeName() {
			return fmt.Errorf("it now calls itself %s", name)
		}
		values, err := readMeta(ctx, c)
		if err != nil {
			return err
		}
		return change(ctx, c, values)
	}
	for range 3 {
		if err = n.readWithin(ctx, readTimeout, write); !unanswered(err) {
			break
		}
	}
	return err
}

// changeNote is safe to repeat. It removes a note that has nothing left in it.
func (n *node) changeNote(ctx context.Context, change func(*note)) error {
	return n.changeMeta(ctx, func(ctx context.Context, c *client.Client, values map[string]string) error {
		slot, err := findNote(values)
		if err != nil {
			return err
		}
		change(&slot.note)
		switch empty := slot.Mark == nil && slot.EmptiedFor == ""; {
		case empty && !slot.taken:
			return nil
		case empty:
			return deleteMeta(ctx, c, slot.key)
		case slot.key == 0:
			return errNoFreeKey
		}
		text, err := json.Marshal(slot.note)
		if err != nil {
			return err
		}
		return failed("write to META", c.MetaWrite(ctx, slot.key, append([]byte(notePrefix), text...)))
	})
}

// RestoreMark implements driver.Restorer.
func (d *Driver) RestoreMark(ctx context.Context, name string) ([]byte, error) {
	var slot noteSlot
	err := d.node(name).reread(ctx, func(ctx context.Context, c *client.Client) (err error) {
		slot, err = readNote(ctx, c)
		return err
	})
	return slot.Mark, err
}

// SetRestoreMark implements driver.Restorer.
func (d *Driver) SetRestoreMark(ctx context.Context, name string, mark []byte) error {
	return d.node(name).changeNote(ctx, func(kept *note) {
		if kept.Mark = mark; mark == nil {
			kept.EmptiedFor = ""
		}
	})
}
