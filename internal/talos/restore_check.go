package talos

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Where an API server keeps things in etcd.
const (
	registryPrefix = "/registry/"
	secretsPrefix  = registryPrefix + "secrets/"
	tokensPrefix   = secretsPrefix + "kube-system/" + tokenSecretPrefix
	publishedCAKey = registryPrefix + "configmaps/kube-system/kube-root-ca.crt"
	// k3sPrefix is where K3s keeps its tokens and CAs.
	k3sPrefix = "/bootstrap/"

	tokenSecretPrefix = "bootstrap-token-"
)

// The secrets that stored data depends on, beside the keys that encrypt it.
const (
	serviceAccountKey = "service-account key"
	tokenIssuer       = "issuer of service accounts' tokens"
	kubernetesCA      = "Kubernetes CA"
	clusterToken      = "cluster token"
)

// afterChange says what becomes of a snapshot that was taken under another of those.
var afterChange = map[string]string{
	serviceAccountKey: "tokens from before are refused: pods get new ones as they restart, and token Secrets must " +
		"be made again",
	tokenIssuer: "tokens from before are refused: pods get new ones as they restart, and token Secrets must be " +
		"made again",
	kubernetesCA: "objects that hold a copy of the former CA are stale until their owners rewrite them",
	clusterToken: "the former token comes back with the data, and is then deleted",
}

// Secrets implements driver.RestoreProposer.
func (o *observation) Secrets() []datastore.Secret {
	for _, r := range o.readings {
		if r.state.Presence == driver.Configured && r.controlPlane() {
			return r.stored.active.secrets()
		}
	}
	return nil
}

func (c *config) secrets() (all []datastore.Secret) {
	add := func(name, value string) {
		secret := datastore.Secret{Name: name, Digest: plan.Digest(name, value)}
		if value != "" && !slices.Contains(all, secret) {
			all = append(all, secret)
		}
	}
	for _, key := range c.documents.StorageKeys() {
		add(key.Provider+" key "+key.Name, key.Secret)
	}
	add(serviceAccountKey, c.pem("cluster.serviceAccount.key"))
	add(tokenIssuer, cmp.Or(c.text(talosdoc.TokenIssuer), c.text(talosdoc.Endpoint)))
	add(kubernetesCA, c.pem("cluster.ca.crt"))
	add(clusterToken, c.text("cluster.token"))
	return all
}

func (c *config) pem(path talosdoc.Path) string {
	// What is not base64 is no key that a node would take.
	text, _ := base64.StdEncoding.DecodeString(c.text(path))
	return string(bytes.TrimSpace(text))
}

func (c *config) bootstrapToken() (id, secret string) {
	id, secret, _ = strings.Cut(c.text("cluster.token"), ".")
	return id, secret
}

// contents is what a snapshot's data tells of the cluster that wrote it.
type contents struct {
	kubernetes, k3s bool
	// samples has one value for each way in which values are encrypted, and an entry for plain Secrets.
	samples  map[sealing]sealed
	tokenIDs []string
	// publishedCA is a ConfigMap that holds the Kubernetes CA. It is nil if there is none, or if it is encrypted.
	publishedCA []byte
}

var plainSecrets = sealing{provider: talosdoc.Plain, secrets: true}

func (c *contents) add(key string, value []byte) {
	c.kubernetes = c.kubernetes || strings.HasPrefix(key, registryPrefix)
	c.k3s = c.k3s || strings.HasPrefix(key, k3sPrefix)
	if id, found := strings.CutPrefix(key, tokensPrefix); found {
		c.tokenIDs = append(c.tokenIDs, id)
	}
	how, sample := sealingOf(key, value)
	if how.provider == talosdoc.Plain && key == publishedCAKey {
		c.publishedCA = bytes.Clone(value)
	}
	if _, known := c.samples[how]; !known && (how.secrets || how.provider != talosdoc.Plain) {
		c.samples[how] = sealed{sample.key, bytes.Clone(sample.data)}
	}
}

func readContents(data *datastore.Copy) (*contents, error) {
	c := &contents{samples: map[sealing]sealed{}}
	return c, data.Each("/", func(key string, value []byte) error {
		c.add(key, value)
		return nil
	})
}

func (c *contents) holdsPlainSecrets() bool {
	_, found := c.samples[plainSecrets]
	return found
}

// unreadable says what an API server with this config could not read, or returns "".
func (c *contents) unreadable(under *config) string {
	var problems []string
	keys := under.documents.StorageKeys()
	for how := range c.samples {
		what := "Secrets"
		if !how.secrets {
			what = "objects"
		}
		named := slices.DeleteFunc(slices.Clone(keys), func(key talosdoc.StorageKey) bool {
			return key.Provider != how.provider || key.Name != how.name || how.secrets && !coversSecrets(key.Resource)
		})
		switch {
		case how == plainSecrets && under.readsPlainSecrets():
		case how == plainSecrets:
			problems = append(problems, "it has no identity provider for the Secrets that are stored unencrypted")
		case len(named) == 0:
			problems = append(problems,
				fmt.Sprintf("it has no %.20s key named %.40q, which encrypts %s", how.provider, how.name, what))
		case !slices.ContainsFunc(named, func(key talosdoc.StorageKey) bool { return opens(key, c.samples[how]) }):
			problems = append(problems,
				fmt.Sprintf("its %s key %q is not the one that encrypts %s", how.provider, how.name, what))
		}
	}
	slices.Sort(problems)
	return plan.Few(problems, "; ")
}

// configFor returns a new control plane's config, with the fallback if the snapshot has Secrets that need it.
func (c *contents) configFor(n *node, wanted *config) (*config, error) {
	if !c.holdsPlainSecrets() || wanted.readsPlainSecrets() || patchesEncryption(n.Node) {
		return wanted, nil
	}
	return wanted.withPlainSecrets()
}

func (c *contents) unreadableBySpec(n *node) string {
	wanted, err := c.configFor(n, n.rendered)
	if err != nil {
		return err.Error()
	}
	return c.unreadable(wanted)
}

// changed names the secrets that the snapshot was not taken under. The data tells of two, and an origin of all.
func (c *contents) changed(origin *datastore.Origin, wanted *config) (names []string) {
	if origin != nil {
		for _, secret := range wanted.secrets() {
			other := func(s datastore.Secret) bool { return s.Name == secret.Name && s.Digest != secret.Digest }
			if afterChange[secret.Name] != "" && slices.ContainsFunc(origin.Secrets, other) {
				names = append(names, secret.Name)
			}
		}
		return names
	}
	// A line of the certificate reads the same in protobuf and in JSON.
	if lines := strings.Split(wanted.pem("cluster.ca.crt"), "\n"); c.publishedCA != nil && len(lines) > 3 &&
		!bytes.Contains(c.publishedCA, []byte(strings.TrimSpace(lines[len(lines)-3]))) {
		names = append(names, kubernetesCA)
	}
	if id, _ := wanted.bootstrapToken(); len(c.tokenIDs) > 0 && !slices.Contains(c.tokenIDs, id) {
		names = append(names, clusterToken)
	}
	return names
}

// CheckSnapshot implements driver.Restorer.
func (d *Driver) CheckSnapshot(snapshot driver.Snapshot) (p driver.Proposal) {
	if snapshot.Data.Kind != datastore.Etcd {
		p.Block(foreignSnapshot(snapshot, "is the SQLite file of a K3s cluster"))
		return p
	}
	held, err := readContents(snapshot.Data)
	if err != nil {
		p.Block(plan.Blocker{
			Name: "datastore", Final: true, Message: fmt.Sprintf("%s cannot be read: %v", snapshot.Name, err),
			Hint: "choose another with --snapshot",
		})
		return p
	}
	return d.checkContents(snapshot, held)
}

func foreignSnapshot(snapshot driver.Snapshot, why string) plan.Blocker {
	return plan.Blocker{
		Name: plan.BlockerForeignSnapshot, Final: true, Message: snapshot.Name + " " + why,
		Hint: "choose one of this cluster with --snapshot",
	}
}

func (d *Driver) checkContents(snapshot driver.Snapshot, held *contents) (p driver.Proposal) {
	if held.k3s {
		p.Block(foreignSnapshot(snapshot, "is of a K3s cluster"))
		return p
	}
	if !held.kubernetes {
		blocker := foreignSnapshot(snapshot, "holds no Kubernetes object under "+registryPrefix)
		blocker.Final = false
		p.Block(blocker)
	}
	for _, n := range d.nodes {
		if n.Role != clusters.ControlPlane || n.State == clusters.Absent {
			continue
		}
		if problem := held.unreadableBySpec(n); problem != "" {
			p.Block(plan.Blocker{
				Name: plan.BlockerSnapshotSecrets, Final: true,
				Message: fmt.Sprintf("the spec cannot read %s: %s", snapshot.Name, problem),
				Hint: "check that the snapshot is this cluster's, and bring back the encryption keys that the spec " +
					"had when it was taken",
			})
			continue
		}
		changed := held.changed(snapshot.Origin, n.rendered)
		encrypted := len(held.samples) > 1 || len(held.samples) == 1 && !held.holdsPlainSecrets()
		if snapshot.Origin == nil && !encrypted && len(changed) > 1 {
			blocker := foreignSnapshot(snapshot, "has another Kubernetes CA and another token than the spec, "+
				"and nothing shows that it is this cluster's")
			blocker.Final = false
			p.Block(blocker)
		}
		for _, name := range changed {
			p.Warn("the %s has changed since the snapshot; %s", name, afterChange[name])
		}
	}
	return p
}

// etcdMisfit says why a control plane's etcd would not start on the snapshot's data, or returns "".
func etcdMisfit(runs condition, data *datastore.Copy) string {
	stored, err := version.Parse(data.StorageVersion + ".0")
	own, known := runs.etcd()
	if _, skips := version.Skips(stored, own); err != nil || !known || own.CompareMinor(stored) >= 0 && !skips {
		return ""
	}
	return fmt.Sprintf("etcd %d.%d, which does not start on the data of etcd %s",
		own.Major, own.Minor, data.StorageVersion)
}
