// Package labtest starts a lab, or a part of one, for the length of a test.
// It touches what the lab does, in the test's temporary folder, and has the go command fetch Gateway API's CRDs.
package labtest

import (
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// APIServer is a real etcd and kube-apiserver. No controller and no kubelet runs.
type APIServer struct {
	// Kubernetes has the *rest.Config, as Config.
	*sim.Kubernetes
	Access kube.Access
	Client *kube.Client
}

// Kubernetes starts an API server with a CA of its own. That costs seconds: share it between subtests.
func Kubernetes(t testing.TB) *APIServer {
	t.Helper()
	ca, err := sim.NewCA("kubernetes")
	check(t, err)
	return KubernetesWithCA(t, ca)
}

// KubernetesWithCA starts an API server whose certificate, and whose clients', the given CA signs.
func KubernetesWithCA(t testing.TB, ca sim.KeyPair) *APIServer {
	t.Helper()
	subnet, err := sim.NewSubnet()
	check(t, err)
	t.Cleanup(subnet.Close)
	server, err := sim.StartKubernetes(t.Context(), t.TempDir(), subnet, ca)
	check(t, err)
	t.Cleanup(server.Close)

	access := kube.Access{Servers: []string{server.Config.Host}, CA: ca.Cert, Certificate: server.Admin.TLS}
	client, err := kube.Connect(access)
	check(t, err)
	t.Cleanup(client.Close)
	return &APIServer{Kubernetes: server, Access: access, Client: client}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
