package machineconfig

import (
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// newDefaults are the documents of contract v1.14 that say something which no older contract does.
var newDefaults, _ = talosdoc.Parse([]byte(`
{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, mount: {secure: true}}
---
{apiVersion: v1alpha1, kind: FilesystemTrimConfig, interval: 168h}
---
{apiVersion: v1alpha1, kind: SecurityProfileConfig, workloadIsolation: true}
---
apiVersion: v1alpha1
kind: KubeAuthenticationConfig
configuration:
  anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}, {path: /healthz}]}
  jwt: []
`))

// generatedOrder is that of Talos's generator. What it never generates comes last.
var generatedOrder = []string{
	v1alpha1.Version, talosdoc.DiscoveryServiceKind, "DiscoveryIdentityConfig", talosdoc.InstallKind,
	talosdoc.ResolverKind, "SysctlConfig", "VolumeConfig", "FilesystemTrimConfig", "SecurityProfileConfig",
	"RegistryMirrorConfig", "HostnameConfig", talosdoc.ClusterKind, talosdoc.NodeKind, talosdoc.KubeletKind,
	talosdoc.NetworkKind, talosdoc.CAKind, talosdoc.KubePrismKind, "KubeAggregatorCAConfig", talosdoc.AdmissionKind,
	"KubeAuditPolicyConfig", talosdoc.AuthenticationKind, talosdoc.AuthorizerKind, talosdoc.EncryptionKind,
	talosdoc.ServiceAccountKind, talosdoc.APIServerKind, talosdoc.ControllerManagerKind, talosdoc.SchedulerKind,
	talosdoc.ProxyKind, talosdoc.FlannelKind, talosdoc.CoreDNSKind, talosdoc.ExternalManifestKind,
	talosdoc.InlineManifestKind,
}

// raise turns a config of contract v1.13 into one of v1.14, which machinery cannot generate yet.
func (t *talosCluster) raise(node *clusters.Node, generated []config.Document) ([]config.Document, []finding) {
	var old, documents []config.Document
	for _, document := range generated {
		if kind := document.Kind(); kind == v1alpha1.Version || kind == talosdoc.ResolverKind {
			old = append(old, document)
		} else {
			documents = append(documents, document)
		}
	}
	// Nodes of one role mostly differ in the other documents alone.
	last := t.lastRaised.Load()
	if last == nil || !reflect.DeepEqual(last.old, old) {
		raised, err := t.raiseSettings(node, old)
		if err != nil {
			return nil, []finding{{position: t.spec.Position("talos.contract"), message: err.Error()}}
		}
		last = &raisedSettings{old: old, raised: raised}
		t.lastRaised.Store(last)
	}
	rank := func(d config.Document) int {
		if i := slices.Index(generatedOrder, d.Kind()); i >= 0 {
			return i
		}
		return len(generatedOrder)
	}
	documents = append(documents, last.raised...)
	slices.SortStableFunc(documents, func(a, b config.Document) int { return rank(a) - rank(b) })
	return documents, nil
}

type raisedSettings struct{ old, raised []config.Document }

// raiseSettings returns documents that are shared between the nodes that have the same.
func (t *talosCluster) raiseSettings(node *clusters.Node, generated []config.Document) ([]config.Document, error) {
	old, err := t.write(generated)
	if err != nil {
		return nil, errors.New("the config cannot be encoded")
	}
	var names talosdoc.Config
	if urls := yamlnode.Items(old.Get("cluster.extraManifests")); urls != nil {
		names = talosdoc.Config{talosdoc.NewDocument(talosdoc.ExternalManifestKind, talosdoc.GatewayManifest)}.
			With(talosdoc.ExternalManifestKind+".url", urls[0])
	}
	raised := old.Raised(func(string) bool { return true }, names...)
	if node.Role == clusters.ControlPlane {
		raised = withNewControlPlane(raised)
	}
	var documents []config.Document
	for _, document := range slices.Concat(raised, newDefaults) {
		if talosdoc.ControlPlaneOnly(document.Kind) && node.Role != clusters.ControlPlane {
			continue
		}
		decoded, err := t.decodeShared(document)
		if err != nil {
			return nil, err
		}
		documents = append(documents, decoded)
	}
	return documents, nil
}

// withNewControlPlane takes out what only keeps an older contract's behaviour.
func withNewControlPlane(c talosdoc.Config) talosdoc.Config {
	c = c.With(talosdoc.StartupProbes, nil)
	// A new cluster has no Secret that is not encrypted. One with an aescbc key is not new, and keeps its fallbacks,
	// where Talos's generator would name that key's provider wrongly.
	entry := yamlnode.Items(c.Get(talosdoc.EncryptionKind + ".config.resources"))[0]
	if providers := yamlnode.Get(entry, "providers"); !slices.ContainsFunc(providers.Content,
		func(provider *yamlnode.Node) bool { return yamlnode.Get(provider, "aescbc") != nil }) {
		providers.Content = providers.Content[:1]
	}
	return c
}

// decodeShared decodes each distinct generated document once.
func (t *talosInput) decodeShared(document talosdoc.Document) (config.Document, error) {
	key := yamlnode.FingerprintOf(document.Node)
	once, _ := t.raised.LoadOrStore(key, sync.OnceValues(func() (config.Document, error) {
		decoded, mistakes := document.Decode()
		if len(mistakes) > 0 {
			return nil, errors.New(mistakes[0].Message)
		}
		written, err := talosdoc.Written(decoded)
		t.written.Store(decoded, written)
		return decoded, err
	}))
	return once.(func() (config.Document, error))()
}
