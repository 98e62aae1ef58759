package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	talosrole "github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// What a config that only reads still gives away.
const (
	kubernetesReaderNote = "This kubeconfig changes nothing and reads no Secret. It does read every ConfigMap, " +
		"pod spec and pod log, and so any password that stands in one."
	talosReaderNote = "This talosconfig changes no node and reads no machine config. It does read every pod's log, " +
		"all inline manifests with their Secrets, and the bootstrap token, with which a machine can join the " +
		"cluster as a node. Guard it as a secret."
)

func newKubeconfigCommand(a *app) *cobra.Command {
	var readOnly bool
	issue := func(ctx context.Context, cluster *clusters.Cluster, life time.Duration) ([]byte, error) {
		config, err := kubeconfig(ctx, cluster, life, readOnly)
		if err == nil && readOnly {
			_, _ = fmt.Fprintln(a.stderr, kubernetesReaderNote)
		}
		if err == nil {
			a.noteRotatingContext(cluster, (*talos.Credentials).HasPreviousKubernetesCA, kubeUser(cluster, readOnly))
		}
		return config, err
	}
	command := newClientConfigCommand(a, "kubeconfig", issue)
	command.Short = "Print a kubeconfig, an administrator's unless it is read-only"
	command.Long = `For Talos, kubeconfig signs a new certificate from the secrets bundle, offline.
For K3s it fetches the server's own over SSH, and --ttl has no effect.

With --read-only it asks the cluster for a token of the ServiceAccount kube-system/gitopsctl-reader,
which it first makes. Deleting that account ends all such tokens.`
	command.Flags().BoolVar(&readOnly, "read-only", false, "read all but Secrets, and change nothing")
	return command
}

func newTalosconfigCommand(a *app) *cobra.Command {
	var role string
	var readOnly bool
	issue := func(_ context.Context, cluster *clusters.Cluster, life time.Duration) ([]byte, error) {
		if readOnly {
			role = string(talosrole.Reader)
		}
		config, err := talosconfig(cluster, role, life)
		if err == nil && role == string(talosrole.Reader) {
			_, _ = fmt.Fprintln(a.stderr, talosReaderNote)
		}
		if err == nil {
			a.noteRotatingContext(cluster, (*talos.Credentials).HasPreviousTalosCA, cluster.Name)
		}
		return config, err
	}
	command := newClientConfigCommand(a, "talosconfig", issue)
	command.Short = "Print a talosconfig, signed offline from the secrets bundle"
	command.Long = "The talosconfig lists the control planes as endpoints, and no default node: " +
		"name one with talosctl -n."
	command.Flags().StringVar(&role, "role", "os:admin", "the certificate's Talos `role`, such as os:operator")
	command.Flags().BoolVar(&readOnly, "read-only", false,
		"take the role os:reader, which still reads the bootstrap token and all logs")
	command.MarkFlagsMutuallyExclusive("role", "read-only")
	return command
}

// issuer makes a client config whose certificate lives that long.
type issuer func(context.Context, *clusters.Cluster, time.Duration) ([]byte, error)

func newClientConfigCommand(a *app, name string, issue issuer) *cobra.Command {
	var output string
	var life time.Duration
	command := &cobra.Command{
		Use:               name + " [CLUSTER]",
		Example:           fmt.Sprintf("  gitopsctl %s prod -o prod.%[1]s", name),
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			if life <= 0 {
				return errors.New("--ttl must be positive, such as 8h")
			}
			loaded, err := a.load(names, clusters.Options{})
			if err != nil {
				return err
			}
			if len(loaded) > 1 {
				return errors.New("the fleet has several clusters; name one")
			}
			config, err := issue(command.Context(), loaded[0], life)
			if err != nil {
				return inCluster(loaded[0], err)
			}
			if output != "" {
				return replacePrivately(output, config)
			}
			_, err = a.stdout.Write(config)
			return err
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "", "write to this `file`, with mode 0600")
	command.Flags().DurationVar(&life, "ttl", 12*time.Hour, "how long the certificate is valid")
	return command
}

// talosconfig signs a certificate for one Talos role.
func talosconfig(cluster *clusters.Cluster, role string, life time.Duration) ([]byte, error) {
	if cluster.Talos == nil {
		return nil, errors.New("a K3s cluster has no talosconfig")
	}
	credentials, err := talos.NewCredentials(cluster)
	if err != nil {
		return nil, err
	}
	return credentials.Talosconfig(role, life)
}

// kubeUser names a kubeconfig's user, and its context.
func kubeUser(cluster *clusters.Cluster, readOnly bool) string {
	if readOnly {
		return "reader@" + cluster.Folder
	}
	return "admin@" + cluster.Folder
}

// kubeconfig returns a config for the cluster's endpoint.
func kubeconfig(ctx context.Context, cluster *clusters.Cluster, life time.Duration, readOnly bool) ([]byte, error) {
	if readOnly && life < kube.ShortestToken {
		return nil, errors.New("--ttl must be at least 10m, since Kubernetes issues no shorter token")
	}
	ca, certificate, key, err := administrator(ctx, cluster, life)
	if err != nil {
		return nil, err
	}
	name, user := cluster.Folder, kubeUser(cluster, readOnly)
	login := &clientcmdapi.AuthInfo{ClientCertificateData: certificate, ClientKeyData: key}
	if readOnly {
		login = &clientcmdapi.AuthInfo{}
		err := use(cluster, func(r *reconcile.Reconciler) (err error) {
			login.Token, err = r.ReaderToken(ctx, life)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	config := clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: cluster.Kubernetes.Endpoint, CertificateAuthorityData: ca},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: login},
		Contexts:       map[string]*clientcmdapi.Context{user: {Cluster: name, AuthInfo: user}},
		CurrentContext: user,
	}
	if err := addRotatingContext(&config, cluster, life); err != nil {
		return nil, err
	}
	return clientcmd.Write(config)
}

// addRotatingContext gives a Talos cluster's kubeconfig a way in while its API servers may have a previous CA.
func addRotatingContext(config *clientcmdapi.Config, cluster *clusters.Cluster, life time.Duration) error {
	if cluster.Talos == nil {
		return nil
	}
	credentials, err := talos.NewCredentials(cluster)
	if err != nil || !credentials.HasPreviousKubernetesCA() {
		return err
	}
	ca, certificate, key, err := credentials.RotatingKubernetesAdmin(life)
	if err != nil {
		return err
	}
	current := config.Contexts[config.CurrentContext]
	name, user := current.Cluster+talos.RotatingSuffix, current.AuthInfo
	if config.AuthInfos[user].Token == "" {
		user += talos.RotatingSuffix
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{ClientCertificateData: certificate, ClientKeyData: key}
	}
	config.Clusters[name] = &clientcmdapi.Cluster{Server: cluster.Kubernetes.Endpoint, CertificateAuthorityData: ca}
	config.Contexts[config.CurrentContext+talos.RotatingSuffix] = &clientcmdapi.Context{Cluster: name, AuthInfo: user}
	return nil
}

// noteRotatingContext tells of a config's second context, which it has for as long as "previous" holds such a CA.
func (a *app) noteRotatingContext(cluster *clusters.Cluster, has func(*talos.Credentials) bool, context string) {
	if cluster.Talos == nil {
		return
	}
	if credentials, err := talos.NewCredentials(cluster); err == nil && has(credentials) {
		_, _ = fmt.Fprintf(a.stderr, "The secrets file holds a previous CA. Until its rotation is applied, pass "+
			"\"--context %s\", which trusts the old CA too.\n", context+talos.RotatingSuffix)
	}
}

func administrator(
	ctx context.Context, cluster *clusters.Cluster, life time.Duration,
) (ca, certificate, key []byte, err error) {
	if cluster.K3s != nil {
		return k3s.Administrator(ctx, cluster)
	}
	credentials, err := talos.NewCredentials(cluster)
	if err != nil {
		return nil, nil, nil, err
	}
	return credentials.KubernetesAdmin(life)
}
