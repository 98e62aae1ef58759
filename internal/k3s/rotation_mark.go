package k3s

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
)

const (
	// tokensMark exists from before the datastore or the host gets new tokens, until K3s there is seen to run on them.
	tokensMark = stateDir + "/new-tokens.json"
	// authoritiesMark exists from a node's first step towards new authorities to the end of its last.
	authoritiesMark     = stateDir + "/new-authorities.json"
	rotationMarkVersion = 1
)

var rotationFiles = []string{tokensMark, authoritiesMark}

// rotationMark is what a host's files do not tell of a rotation: whether the process has read them, and whether that
// has been proved.
type rotationMark struct {
	Version int `json:"version"`
	// Sent is the run of K3s that the step's restart ends. It is empty until all else is in place.
	Sent string `json:"sent,omitempty"`

	// Before and After are the digests of the config with the former tokens and with the new ones.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`

	// For is the digest of the authorities, and Phase the one that the node is on its way to or, if Done, has reached.
	For   string `json:"for,omitempty"`
	Phase phase  `json:"phase,omitempty"`
	Done  bool   `json:"done,omitempty"`
}

func readRotationMark(files host.Files, name string) (*rotationMark, error) {
	text, found := files[name]
	if !found {
		return nil, nil
	}
	var mark rotationMark
	if err := json.Unmarshal(text, &mark); err != nil || mark.Version != rotationMarkVersion {
		return nil, fmt.Errorf("%s is damaged, or from a newer gitopsctl", name)
	}
	return &mark, nil
}

func (m rotationMark) put(ctx context.Context, h host.Host, name string) error {
	m.Version = rotationMarkVersion
	text, err := json.Marshal(m)
	if err == nil {
		err = put(ctx, h, name, 0o600, text)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

// restarted reports whether K3s has been started anew since the mark, or is being.
func (m *rotationMark) restarted(status host.Status) bool {
	return m != nil && m.Sent != "" && (status.Busy || bootOf(status) != m.Sent)
}

// restart is the end of each step of a rotation. Of a change it needs only the wait for the new process.
type restart struct{ change }

// after has the step await the process that follows this one.
func (r *restart) after(boot string) { r.journal = &journal{Boot: boot} }

// send repeats a command that restarts K3s, until it is known to have arrived.
func (r *restart) send(ctx context.Context, run driver.Run, s *survey, command func(context.Context) error) error {
	mark := rotationMark{Sent: bootOf(s.status)}
	r.after(mark.Sent)
	run.Say("restarting " + string(s.unit))
	lost := false
	return persist(ctx, run, r.seen, func(ctx context.Context) error {
		if lost {
			// The command runs on without us, and K3s may be stopped in the middle of it.
			switch _, status, err := r.seen.status(ctx); {
			case err != nil || status.State == "inactive" && s.status.State == "active":
				return errors.Join(host.ErrLost, err)
			case mark.restarted(status):
				return nil
			}
		}
		lost = true
		return command(ctx)
	})
}

// persist is insist, with the node's name in its error, since a step may write to other nodes than its own.
func persist(ctx context.Context, run driver.Run, o *observed, write func(context.Context) error) error {
	if err := o.insist(ctx, run, write); err != nil {
		return fmt.Errorf("%s: %w", o.Name, err)
	}
	return nil
}
