package manifests_test

import (
	"fmt"
	"log"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/manifests"
)

func Example() {
	// A real fleet is os.DirFS of its repository.
	fleet := fstest.MapFS{
		"clusters/prod/cluster.yaml": {Data: []byte(`apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.33.7+k3s1, secrets: secrets.yaml}
vip: {address: 192.0.2.10}
gatewayAPI: {version: v1.4.1}
cilium:
  version: 1.19.5
  values:
    operator: {replica: 2}
manifests:
  - {name: web, path: web.yaml}
nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane}
`)},
		"clusters/prod/secrets.yaml": {Data: []byte("token: an-example-token")},
		"clusters/prod/web.yaml":     {Data: []byte("{apiVersion: v1, kind: Namespace, metadata: {name: web}}")},
	}
	cluster, err := clusters.Load(fleet, "prod", clusters.Options{})
	if err != nil {
		log.Fatal(err)
	}

	warnings, err := manifests.Validate(cluster)
	if err != nil {
		log.Fatal(err)
	}
	for _, warning := range warnings {
		fmt.Printf("%s: %s\n", warning.Position, warning.Hint)
	}

	inOrder, err := manifests.Build(cluster)
	if err != nil {
		log.Fatal(err)
	}
	for _, manifest := range inOrder {
		fmt.Println(manifest.Name, manifest.Sync)
	}
	// Output:
	// clusters/prod/cluster.yaml:9: did you mean "operator.replicas"?
	// kube-vip managed
	// gateway-api managed
	// web managed
}
