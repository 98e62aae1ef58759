package addons

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

func TestBetweenBlocksAsALivePlanWould(t *testing.T) {
	const cilium, gateway = "cilium: {version: %s}\n", "gatewayAPI: {version: %s}\n"
	spec := func(ciliumVersion, gatewayVersion string) *clusters.Cluster {
		return load(t, fmt.Sprintf(cilium+gateway, ciliumVersion, gatewayVersion))
	}
	before := spec("1.18.2", "v1.3.0")
	for _, c := range []struct{ cilium, gateway, targets, blockers string }{
		{"1.18.2", "v1.3.0", "", ""},
		{"1.19.1", "v1.4.0", "gateway-api cilium cilium-operator", ""},
		{"1.18.2", "v1.2.0", "gateway-api cilium-operator", "gateway-api-downgrade"},
		{"1.18.2", "v1.6.1", "gateway-api cilium-operator", "cilium-gateway-api"},
		{"1.20.0", "v1.3.0", "cilium", "cilium-gateway-api cilium-version-step"},
	} {
		p, err := Between(before, spec(c.cilium, c.gateway), redact.New()).Propose(t.Context(),
			driver.View{Offline: true})
		check(t, err)
		var targets, blockers []string
		for _, task := range p.Tasks {
			targets = append(targets, task.Target)
		}
		for _, blocker := range p.Blockers {
			blockers = append(blockers, blocker.Name)
		}
		if strings.Join(targets, " ") != c.targets || strings.Join(blockers, " ") != c.blockers {
			t.Errorf("%+v: got steps on %q, and the blockers %q", c, targets, blockers)
		}
	}
}
