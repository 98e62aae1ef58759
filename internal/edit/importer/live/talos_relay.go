package live

import (
	"context"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/adopt"
	"github.com/gitopsctl/gitopsctl/internal/talos"
)

// readThroughRelay reads a worker through a control plane, at the first of its addresses that answers, or returns
// nil. A control plane has to answer itself, as it must for a plan.
func (s *survey) readThroughRelay(ctx context.Context, addresses []string) *machine {
	if s.relay == "" {
		return nil
	}
	for _, address := range addresses {
		// Talos forwards only to its own port, so the spec names no other.
		m := &machine{Machine: adopt.Machine{Address: hostOf(address)}}
		if s.readForwarded(ctx, m) == nil && m.Role() == clusters.Worker {
			return m
		}
	}
	return nil
}

func (s *survey) readForwarded(ctx context.Context, m *machine) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	c, err := s.dial(ctx, s.relay, talos.ForwardedTo(m.Address)...)
	if err != nil {
		return err
	}
	defer c.Close()
	return m.read(ctx, c)
}
