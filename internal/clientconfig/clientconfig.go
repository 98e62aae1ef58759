// Package clientconfig makes client configs for kubectl and talosctl.
package clientconfig

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/talos"
)

// Talosconfig signs a certificate for one Talos role.
func Talosconfig(cluster *clusters.Cluster, role string, life time.Duration) ([]byte, error) {
	if cluster.Talos == nil {
		return nil, errors.New("a K3s cluster has no talosconfig")
	}
	credentials, err := talos.NewCredentials(cluster)
	if err != nil {
		return nil, err
	}
	return credentials.Talosconfig(role, life)
}

// Kubeconfig returns an administrator's config for the cluster's endpoint.
func Kubeconfig(ctx context.Context, cluster *clusters.Cluster, life time.Duration) ([]byte, error) {
	ca, certificate, key, err := administrator(ctx, cluster, life)
	if err != nil {
		return nil, err
	}
	name, user := cluster.Folder, "admin@"+cluster.Folder
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: cluster.Kubernetes.Endpoint, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: certificate, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{user: {Cluster: name, AuthInfo: user}},
		CurrentContext: user,
	})
}

func administrator(ctx context.Context, cluster *clusters.Cluster, life time.Duration) (ca, certificate, key []byte, err error) {
	if cluster.K3s != nil {
		return k3s.Administrator(ctx, cluster)
	}
	credentials, err := talos.NewCredentials(cluster)
	if err != nil {
		return nil, nil, nil, err
	}
	return credentials.KubernetesAdmin(life)
}
