// Package manifests builds and checks a cluster's add-ons: Gateway API, Cilium and the
// spec's own manifests. Nothing here uses the network.
package manifests

import (
	"bytes"
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/cilium"
	"github.com/gitopsctl/gitopsctl/internal/gateway"
	"github.com/gitopsctl/gitopsctl/internal/mirror"
)

// GatewayAPIURL returns where a node downloads the Gateway API bundle: from its first mirror,
// if it has one. It is empty for a cluster without Gateway API.
func GatewayAPIURL(c *clusters.Cluster) string {
	if c.GatewayAPI == nil {
		return ""
	}
	return mirror.URLs(c.Mirrors, gateway.URL(c.GatewayAPI))[0]
}

// CiliumBootstrap returns the Job that installs Cilium in a new cluster, with its account and
// a Secret of its values, as YAML documents. It is nil for a cluster without Cilium.
//
// The Job has a fixed name and can only install, so once it has run, changes to it do nothing.
func CiliumBootstrap(c *clusters.Cluster) ([]byte, error) {
	if c.Cilium == nil {
		return nil, nil
	}
	installer, err := cilium.NewInstaller(c, cilium.BootstrapName, cilium.Install)
	if err != nil {
		return nil, err
	}
	return encode(installer.Account, installer.Binding, installer.Secret, installer.Job)
}

// encode writes typed objects as YAML documents, without their empty status.
func encode(objects ...runtime.Object) ([]byte, error) {
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		// The unstructured converter would do, but its first use takes longer than a whole render.
		text, err := json.Marshal(object)
		if err != nil {
			return nil, err
		}
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(text, &fields); err != nil {
			return nil, err
		}
		delete(fields, "status")
		if documents[i], err = yaml.Marshal(fields); err != nil {
			return nil, err
		}
	}
	return bytes.Join(documents, []byte("---\n")), nil
}
