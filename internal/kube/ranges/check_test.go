package ranges

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestTheControlPlanesOwnVersionsCount(t *testing.T) {
	kubernetes := clusters.Kubernetes{
		Version: "v1.34.3", PodCIDRs: []string{"10.42.0.0/16"}, ServiceCIDRs: []string{"11.0.0.0/8"},
	}
	for _, role := range []clusters.Role{clusters.ControlPlane, clusters.Worker} {
		c := &clusters.Cluster{
			K3s: &clusters.K3s{Version: "v1.36.0+k3s1"}, Kubernetes: kubernetes,
			Nodes: []clusters.Node{
				{Name: "a", Role: clusters.ControlPlane}, {Name: "b", Role: role, K3sVersion: "v1.33.1+k3s1"},
			},
		}
		problems, _ := Check(c, false)
		if strings.Contains(fmt.Sprint(problems), "v1.33 would not start") != (role != clusters.Worker) {
			t.Errorf("with an older %s, got %v", role, problems)
		}
	}
}
