package reconcile

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"os"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// Reconciler plans and applies one cluster's spec. It runs one Plan or Apply at a time.
type Reconciler struct {
	cluster      *clusters.Cluster
	options      Options
	distribution driver.Distribution
	addOns       driver.Proposer
	redactor     *redact.Redactor
	// warnings come from rendering.
	warnings clusters.Problems
	key      []byte
	// opened is the snapshot of the last restore that was planned, and openedAs the name that asked for it.
	opened   driver.Snapshot
	openedAs string
}

// Open renders the cluster's configs. It connects to nothing until it is used.
// The cluster must have been loaded with its secrets.
func Open(cluster *clusters.Cluster, options Options) (*Reconciler, error) {
	return OpenGuarded(cluster, options, download.AnyHost)
}

// OpenGuarded is Open for a spec that nobody has reviewed yet. Its downloads and their redirects
// reach only the hosts that are allowed, and none if allowed is nil.
func OpenGuarded(cluster *clusters.Cluster, options Options, allowed func(host string) bool) (*Reconciler, error) {
	if cluster.Placeholders {
		return nil, errors.New("the cluster was loaded offline, without its secrets")
	}
	rendered, err := machineconfig.Render(cluster)
	if err != nil {
		return nil, err
	}
	redactor := redact.New(cluster.Sensitive...)
	downloads := download.New(cluster, options.CacheDir, allowed)
	distribution, secret, err := openDistribution(cluster, rendered, downloads, redactor)
	if err != nil {
		return nil, redactor.Error(err)
	}
	r := newReconciler(cluster, options, distribution, addons.New(cluster, downloads, redactor), redactor, secret)
	r.warnings = rendered.Warnings
	return r, nil
}

func openDistribution(
	cluster *clusters.Cluster, rendered *machineconfig.Rendered, downloads *download.Client, redactor *redact.Redactor,
) (_ driver.Distribution, secret []byte, _ error) {
	if cluster.K3s != nil {
		distribution, err := k3s.Open(cluster, rendered, downloads, redactor)
		return distribution, []byte(cluster.K3s.Token), err
	}
	distribution, err := talos.Open(cluster, rendered, downloads, redactor, talos.Direct{})
	if err != nil {
		return nil, nil, err
	}
	return distribution, distribution.Key(), nil
}

func newReconciler(
	cluster *clusters.Cluster, options Options, distribution driver.Distribution, addOns driver.Proposer,
	redactor *redact.Redactor, secret []byte,
) *Reconciler {
	hostname, _ := os.Hostname()
	options.Holder = cmp.Or(options.Holder, hostname, "gitopsctl")
	return &Reconciler{
		cluster: cluster, options: options, distribution: distribution, addOns: addOns, redactor: redactor,
		key: digestKey(secret),
	}
}

func digestKey(secret []byte) []byte {
	key := sha256.Sum256(append([]byte("gitopsctl digest key\n"), secret...))
	return key[:]
}

// Close drops the connections.
func (r *Reconciler) Close() error {
	return errors.Join(r.distribution.Close(), r.closeSnapshot())
}
