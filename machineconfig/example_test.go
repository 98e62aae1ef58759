package machineconfig_test

import (
	"fmt"
	"log"
	"os"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

func ExampleRender() {
	// Offline needs no key, and puts placeholders where the secrets would be.
	cluster, err := clusters.Load(os.DirFS("../examples"), "homelab", clusters.Options{Offline: true})
	if err != nil {
		log.Fatal(err)
	}
	rendered, err := machineconfig.Render(cluster)
	if err != nil {
		log.Fatal(err)
	}
	for _, node := range rendered.Nodes {
		for _, file := range node.Files {
			fmt.Println(node.Node, file.Name, file.Mode)
		}
	}
	// Output:
	// cp1 cp1.yaml -rw-------
	// cp2 cp2.yaml -rw-------
	// cp3 cp3.yaml -rw-------
	// worker1 worker1.yaml -rw-------
	// worker2 worker2.yaml -rw-------
}
