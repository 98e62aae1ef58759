package talosdoc

import (
	"slices"
	"testing"
)

func TestAMovedFieldKeepsItsReaders(t *testing.T) {
	for _, test := range []struct {
		path    Path
		readers []string
	}{
		{"cluster.apiServer.auditPolicy.rules", []string{APIServer}},
		{"KubeAuditPolicyConfig.configuration.rules", []string{APIServer}},
		{"machine.kubelet.nodeIP", []string{Kubelet}},
		{NodeKind + ".nodeIP.validSubnets", []string{Kubelet}},
		{NodeKind + ".labels.a", nil},
		{NetworkKind + ".serviceSubnets", []string{APIServer, ControllerManager}},
		{"cluster.etcd.extraArgs.a", []string{Etcd}},
	} {
		kind, keys := test.path.Split()
		got := slices.DeleteFunc([]string{APIServer, ControllerManager, Scheduler, Kubelet, Etcd, CRI},
			func(component string) bool { return !Reads(component, kind, "", keys...) })
		if !slices.Equal(got, test.readers) {
			t.Errorf("%s is read by %q", test.path, got)
		}
	}
}
