package reconcile_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// From a fleet's folder to the plan for one of its running clusters.
func Example() {
	fleet, stop := fleetWithANewKubeletFlag()
	defer stop()

	cluster, err := clusters.Load(os.DirFS(fleet), "lab", clusters.Options{})
	if err != nil {
		log.Fatal(err)
	}
	reconciler, err := reconcile.Open(cluster, reconcile.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer reconciler.Close()

	plan, err := reconciler.Plan(context.Background(), reconcile.Request{})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Steps {
		for _, change := range step.Changes {
			fmt.Println(step.Action, step.Target, change.Op, change.Path, change.After)
		}
	}
	// Output:
	// configure cp1 add machine.kubelet.extraArgs.max-pods 250
	// configure worker1 add machine.kubelet.extraArgs.max-pods 250
}

// The plan between two revisions needs no keys and no cluster.
func ExampleCompare() {
	revision := func(version string) fstest.MapFS {
		return fstest.MapFS{
			"clusters/edge/secrets.yaml": {Data: []byte("token: for-this-example")},
			"clusters/edge/cluster.yaml": {Data: []byte(`
apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: ` + version + `, secrets: secrets.yaml}
defaults: {ssh: {user: root}}
nodes:
  - {name: agent1, address: 192.0.2.21, role: worker}
  - {name: server1, address: 192.0.2.11, role: controlplane}
`)},
		}
	}
	plans, err := reconcile.Compare(revision("v1.33.7+k3s3"), revision("v1.34.3+k3s1"), []string{"edge"})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plans[0].Steps {
		fmt.Printf("%s %s: %s\n", step.Action, step.Target, step.Summary)
	}
	// Output:
	// upgrade server1: K3s v1.33.7+k3s3 to v1.34.3+k3s1
	// upgrade agent1: K3s v1.33.7+k3s3 to v1.34.3+k3s1
}
