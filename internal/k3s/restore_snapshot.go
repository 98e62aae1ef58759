package k3s

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const helmRecordPrefix = "/registry/secrets/kube-system/sh.helm.release.v1."

// contents is what a snapshot's data says of its cluster.
type contents struct {
	kind           datastore.Kind
	storageVersion string
	// sealed holds the values under bootstrapPrefix.
	sealed map[string][]byte
	nodes  []*corev1.Node
	// uid is that of the namespace kube-system.
	uid types.UID
	// helmRecords are the names of Helm's records in kube-system, each of which is RELEASE.vNUMBER.
	helmRecords []string

	// These are set by unseal. agentToken is empty if it is the server's.
	token, agentToken, ca string
}

func readContents(data *datastore.Copy) (*contents, error) {
	c := &contents{kind: data.Kind, storageVersion: data.StorageVersion, sealed: map[string][]byte{}}
	// An object that the API server has encrypted tells nothing.
	decodes := func(value []byte, into runtime.Object) bool {
		_, _, err := scheme.Codecs.UniversalDeserializer().Decode(bytes.Clone(value), nil, into)
		return err == nil
	}
	return c, cmp.Or(
		data.Each(bootstrapPrefix, func(key string, value []byte) error {
			c.sealed[key] = bytes.Clone(value)
			return nil
		}),
		data.Each("/registry/minions/", func(_ string, value []byte) error {
			if object := (&corev1.Node{}); decodes(value, object) && object.Name != "" {
				// Its list of images is most of it.
				object.Status.Images, object.ManagedFields = nil, nil
				c.nodes = append(c.nodes, object)
			}
			return nil
		}),
		data.Each(helmRecordPrefix, func(key string, _ []byte) error {
			c.helmRecords = append(c.helmRecords, strings.TrimPrefix(key, helmRecordPrefix))
			return nil
		}),
		data.Each("/registry/namespaces/kube-system", func(_ string, value []byte) error {
			if object := (&corev1.Namespace{}); decodes(value, object) && object.Name == "kube-system" {
				c.uid = object.UID
			}
			return nil
		}),
	)
}

func isServerNode(object *corev1.Node) bool {
	return object.Labels[nodemeta.ControlPlaneLabel] == "true" || object.Labels[etcdLabel] == "true"
}

// knownTokens are the spec's server tokens and its agent tokens, the present one first in each.
func knownTokens(c *clusters.Cluster) (server, agent []string) {
	present := clusters.PreviousK3sSecrets{Token: c.K3s.Token, AgentToken: c.K3s.AgentToken}
	for _, secrets := range append([]clusters.PreviousK3sSecrets{present}, c.K3s.Previous...) {
		if token := k3sconf.Password(secrets.Token); token != "" {
			server = append(server, token)
		}
		if token := k3sconf.Password(secrets.AgentToken); token != "" {
			agent = append(agent, token)
		}
	}
	return server, agent
}

// CheckSnapshot implements driver.Restorer.
func (d *Driver) CheckSnapshot(snapshot driver.Snapshot) driver.Proposal {
	var p driver.Proposal
	d.openSnapshot(snapshot, &p)
	return p
}

// openSnapshot returns nil, and adds a final blocker, if none of the spec's tokens opens the snapshot.
func (d *Driver) openSnapshot(snapshot driver.Snapshot, p *driver.Proposal) *contents {
	c, err := readContents(snapshot.Data)
	if err != nil {
		p.Block(plan.Blocker{
			Name: plan.BlockerForeignSnapshot, Final: true, Hint: "choose another snapshot",
			Message: fmt.Sprintf("the data of %s cannot be read: %v", snapshot.Name, err),
		})
		return nil
	}
	if !c.unseal(d.cluster, snapshot.Name, p) {
		return nil
	}
	return c
}

func (c *contents) unseal(cluster *clusters.Cluster, name string, p *driver.Proposal) bool {
	refuse := func(blocker, hint, format string, args ...any) bool {
		p.Block(plan.Blocker{Name: blocker, Final: true, Message: fmt.Sprintf(format, args...), Hint: hint})
		return false
	}
	tokens, _ := knownTokens(cluster)
	fits := slices.IndexFunc(tokens, func(token string) bool { return c.sealed[bootstrapKey(token)] != nil })
	switch {
	case len(c.sealed) == 0:
		return refuse(plan.BlockerForeignSnapshot, "choose a snapshot of this cluster",
			"%s is no snapshot of K3s: it lacks K3s's bootstrap data", name)
	case fits < 0:
		return refuse(plan.BlockerSnapshotSecrets,
			"if it is this cluster's, find its token in git's history, and add that under previous in the secrets file",
			"%s was taken under a server token that the secrets file does not have, and no other opens it", name)
	}
	c.token = tokens[fits]
	files, err := openBootstrap(c.token, c.sealed[bootstrapKey(c.token)])
	if err != nil {
		return refuse(plan.BlockerSnapshotSecrets, "choose another snapshot",
			"the bootstrap data in %s does not open with its token: %v", name, err)
	}
	c.ca = strings.TrimSpace(string(files.ServerCA.Content))
	stored := &survey{}
	stored.files = host.Files{stored.data(serverPasswords): files.PasswdFile.Content}
	var known bool
	if c.agentToken, known = stored.agentPassword(); !known {
		c.agentToken = specTokens(cluster).ownAgentToken()
	}
	if c.hasFormerTokens(cluster) {
		p.Warn("%s is from before the tokens were changed, so a restore brings the former tokens back, and whoever "+
			"has them can get in again; the next plan changes them anew", name)
	}
	return true
}

func specTokens(c *clusters.Cluster) config {
	return config{token: k3sconf.Password(c.K3s.Token), agentToken: k3sconf.Password(c.K3s.AgentToken)}
}

func (c *contents) hasFormerTokens(cluster *clusters.Cluster) bool {
	spec := specTokens(cluster)
	return c.token != spec.token || c.agentToken != spec.ownAgentToken()
}

// checkDatastore holds the snapshot's kind against the servers that are to run. A lone server may keep its etcd.
func (r *restoration) checkDatastore() {
	blocker := plan.Blocker{Name: "datastore", Final: true}
	switch {
	case slices.ContainsFunc(r.servers, func(o *observed) bool { return o.wanted.externalDatastore() }):
		blocker.Message, blocker.Hint = "the datastore is external", "restore it with its own tools"
	case r.contents.kind == datastore.SQLite && (r.cluster.K3s.EmbeddedEtcd || len(r.plannedServers()) > 1):
		blocker.Message = r.Snapshot.Name + " is of SQLite, and the spec's servers have etcd"
		blocker.Hint = "choose a later snapshot; or restore this one with a spec that has one server and no " +
			"k3s.embeddedEtcd, and move to etcd again afterwards"
	default:
		return
	}
	r.Block(blocker)
}

// etcdMinor is the x of the etcd 3.x in a release of K3s.
func etcdMinor(release version.Version) int {
	const firstWithEtcd37 = 37
	switch {
	case release.Minor >= firstWithEtcd37:
		return 7
	case release.Minor > etcdBridge.Minor:
		return 6
	}
	return 5
}

// etcdGap holds the etcd that wrote a snapshot against the one in the release that is to load it.
func etcdGap(name string, c *contents, onto version.Version) (_ plan.Blocker, found bool) {
	blocker := plan.Blocker{
		Name: plan.BlockerSnapshotVersion, Hint: "set k3s.version to the release that the cluster had then",
	}
	var wrote int
	if _, err := fmt.Sscanf(c.storageVersion, "3.%d", &wrote); err == nil {
		// An etcd refuses to start on the storage of a later one.
		blocker.Final = wrote > etcdMinor(onto)
	} else if oldest, known := c.oldestServer(); known {
		// etcd before 3.6 does not say. A cluster runs at the minor of its oldest member.
		wrote = etcdMinor(oldest)
	}
	blocker.Message = fmt.Sprintf("%s was written by etcd 3.%d, and K3s %s has etcd 3.%d",
		name, wrote, onto, etcdMinor(onto))
	return blocker, c.kind == datastore.Etcd && wrote != 0 && wrote != etcdMinor(onto)
}

func (c *contents) oldestServer() (oldest version.Version, known bool) {
	for _, object := range c.nodes {
		release, err := version.Parse(object.Status.NodeInfo.KubeletVersion)
		if err == nil && isServerNode(object) && (!known || release.Compare(oldest) < 0) {
			oldest, known = release, true
		}
	}
	return oldest, known
}

// serverSettings are the arguments that the snapshot's servers had.
func (c *contents) serverSettings() (all []k3sconf.Settings) {
	for _, object := range c.nodes {
		var words []string
		if !isServerNode(object) || json.Unmarshal([]byte(object.Annotations[argsAnnotation]), &words) != nil {
			continue
		}
		args := k3sconf.Settings{}
		args.MergeArgs(words)
		all = append(all, args.Normal())
	}
	return all
}

// checkSettings compares what no cluster can change with what the snapshot's servers had.
func (r *restoration) checkSettings() {
	for _, had := range r.contents.serverSettings() {
		for _, key := range slices.Sorted(maps.Keys(permanent)) {
			flag, _ := k3sconf.Lookup(key)
			if flag.Critical && !slices.Equal(had[key], r.founder.wanted.settings[key]) {
				r.Block(plan.Blocker{
					Name: permanent[key], Hint: "give the spec the value that the cluster had then",
					Message: fmt.Sprintf("%s was taken with another %s than the spec's", r.Snapshot.Name, key),
				})
			}
		}
	}
}

// disabledSince gives the losses of what the snapshot has and the spec turns off, unless another step shows them.
// K3s deletes that as it starts on the restored data, whatever the hosts ran last.
func (r *restoration) disabledSince() []plan.Loss {
	losses := r.newlyDisabled(r.contents.serverSettings(), r.founder.wanted.settings)
	return slices.DeleteFunc(losses, func(loss plan.Loss) bool {
		return r.Has(func(t driver.Task) bool { return slices.Contains(t.Losses, loss) })
	})
}

// checkGatewayCRDs stands in for protectGatewayCRDs, which needs the API before K3s has started.
func (r *restoration) checkGatewayCRDs() {
	for _, component := range slices.Sorted(maps.Keys(crdReleases)) {
		recorded := func(name string) bool { return strings.HasPrefix(name, string(crdReleases[component])+".v") }
		disables := func(o *observed) bool { return slices.Contains(o.wanted.settings["disable"], component) }
		if r.cluster.GatewayAPI != nil && slices.ContainsFunc(r.servers, disables) &&
			slices.ContainsFunc(r.contents.helmRecords, recorded) {
			r.Block(plan.Blocker{
				Name: "order",
				Message: fmt.Sprintf("%s is from before %s was disabled, so K3s would delete the Gateway API CRDs "+
					"and every route in it", r.Snapshot.Name, component),
				Hint: "restore with a spec that does not disable it, and disable it with an apply afterwards",
			})
		}
	}
}

// Secrets implements driver.RestoreProposer.
func (ob *observation) Secrets() (secrets []datastore.Secret) {
	for _, o := range joinedServers(ob.seen) {
		if o.survey.clusterToken() == "" {
			continue
		}
		add := func(name, secret string) {
			if secret != "" {
				secrets = append(secrets, datastore.Secret{Name: name, Digest: plan.Digest(name, secret)})
			}
		}
		agentToken, _ := o.survey.agentPassword()
		add("server token", o.survey.clusterToken())
		add("agent token", agentToken)
		add("server CA", o.ca())
		break
	}
	return secrets
}
