package talosdoc

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Raised returns the config with the settings that some kinds of Talos 1.14 can hold moved into those, so that a node
// does the same as before. What has no new home stays in the main document. A manifest's URL and a static pod move only
// if one of the other documents has a name for them.
func (c Config) Raised(chosen func(kind string) bool, other ...Document) Config {
	i := c.index(Main)
	if i < 0 {
		return c
	}
	r := &raising{before: c, other: other, documents: slices.Clone(c), main: yamlnode.Clone(c[i].Node)}
	r.documents[i].Node = r.main
	for _, s := range successors {
		// Beside the document, the old fields say nothing, unless both forms count.
		if !chosen(s.kind) || len(s.refuses) > 0 && c.holds(s.kind) {
			continue
		}
		if r.kind = s.kind; s.list() != "" {
			r.moveItems(s)
		} else {
			r.moveFields(s)
		}
		if s.raise != nil {
			s.raise(r)
		}
	}
	return r.documents
}

// Alike returns two configs in one form, and the kinds whose form it had to change. What still differs between them
// differs in effect.
func Alike(a, b Config) (_, _ Config, moved []string) {
	differs := func(kind string) bool {
		if ReplacedBy(kind) != nil {
			return a.holds(kind) != b.holds(kind)
		}
		// Both forms count, so something may have moved only if both change.
		return !a.OfKind(kind).same(b.OfKind(kind)) && a.countOld(kind) != b.countOld(kind)
	}
	for _, s := range successors {
		if !differs(s.kind) && (s.follows == "" || !differs(s.follows)) {
			continue
		}
		only := func(kind string) bool { return kind == s.kind }
		if !a.Raised(only, b...).same(a) || !b.Raised(only, a...).same(b) {
			moved = append(moved, s.kind)
		}
	}
	if moved == nil {
		return a, b, nil
	}
	chosen := func(kind string) bool { return slices.Contains(moved, kind) }
	a, b = a.withoutIgnoredAuthentication(), b.withoutIgnoredAuthentication()
	return a.Raised(chosen, b...), b.Raised(chosen, a...), moved
}

// IgnoresAuthentication reports whether the API server is not told of the config's KubeAuthenticationConfig.
func (c Config) IgnoresAuthentication() bool {
	return c.Has(AuthenticationKind) && !c.Has(APIServerKind) &&
		c.Get("cluster.apiServer.extraArgs.authentication-config") == nil
}

func (c Config) withoutIgnoredAuthentication() Config {
	if !c.IgnoresAuthentication() {
		return c
	}
	return slices.DeleteFunc(slices.Clone(c), func(d Document) bool { return d.Kind == AuthenticationKind })
}

// countOld counts the values of the main document that a kind could hold.
func (c Config) countOld(kind string) (values int) {
	for _, move := range successorOf(kind).moves {
		values += yamlnode.Leaves(Given(c.Get(move.Field())))
	}
	return values
}

func (c Config) same(other Config) bool {
	return slices.EqualFunc(c, other, func(a, b Document) bool {
		return a.Node == b.Node || yamlnode.Equal(a.Node, b.Node)
	})
}

// raising is a config on its way to the new documents.
type raising struct {
	before, other Config
	documents     Config
	// main is among the documents, and ours to change.
	main *yaml.Node
	// kind is the one whose turn it is.
	kind string
}

// NewDocument returns a document that has only what names it.
func NewDocument(kind, name string) Document {
	d := Document{APIVersion: v1alpha1.Version, Kind: kind, Name: name, Node: yamlnode.Map()}
	yamlnode.Put(d.Node, "apiVersion", yamlnode.String(d.APIVersion))
	yamlnode.Put(d.Node, "kind", yamlnode.String(kind))
	if name != "" {
		yamlnode.Put(d.Node, "name", yamlnode.String(name))
	}
	return d
}

func (p Path) keys() []string {
	_, keys := p.Split()
	return keys
}

func (r *raising) get(old Path) *yaml.Node { return yamlnode.Get(r.main, old.keys()...) }

// take removes a field from the main document, and returns its value unless that is empty.
func (r *raising) take(old Path) *yaml.Node {
	value := r.get(old)
	// The section stays, even if nothing is left in it.
	yamlnode.Delete(yamlnode.Lookup(r.main, old.keys()[0]), old.keys()[1:]...)
	return Given(value)
}

// Given returns nil for a null or an empty value, which Talos writes for many a field that is not set.
func Given(value *yaml.Node) *yaml.Node {
	if yamlnode.IsNull(value) || value.Value == "" && len(value.Content) == 0 {
		return nil
	}
	return value
}

// put gives a field of the kind's one document a value, and makes the document if need be. What that has stays.
func (r *raising) put(path Path, value *yaml.Node) {
	if value == nil {
		return
	}
	if !r.documents.Has(r.kind) {
		r.documents = append(r.documents, NewDocument(r.kind, ""))
	}
	r.documents = r.documents.With(path, Over(r.documents.Get(path), value))
}

// Over returns the upper value, with the keys that only the lower one has. It changes neither.
func Over(upper, lower *yaml.Node) *yaml.Node {
	if !yamlnode.IsMap(upper) || !yamlnode.IsMap(lower) {
		return cmp.Or(upper, lower)
	}
	both, has := yamlnode.Map(), map[string]bool{}
	both.Content = slices.Clone(upper.Content)
	for key := range yamlnode.Fields(upper) {
		has[key.Value] = true
	}
	for key, value := range yamlnode.Fields(lower) {
		if !has[key.Value] {
			both.Content = append(both.Content, key, value)
		}
	}
	return both
}

func (r *raising) moveFields(s *successor) {
	for _, move := range s.moves {
		if move.spelling == reshaped {
			continue
		}
		// To be enabled is the default.
		if value := r.take(move.Old); move.spelling != negated || yamlnode.True(value) {
			r.put(move.New, move.spelling.toNew(value))
		}
	}
}

func (r *raising) moveItems(s *successor) {
	r.moveEach(s.list(), func(item *yaml.Node) Document {
		d := NewDocument(s.kind, yamlnode.Text(item, "name"))
		for _, move := range s.moves {
			old := move.Old.keys()
			yamlnode.Set(d.Node, yamlnode.Get(item, old[len(old)-1]), move.New.keys()...)
		}
		return d
	})
}

// moveEach makes a document of each item of a list. An item stays if it gets no name, or one that is taken.
func (r *raising) moveEach(list Path, document func(item *yaml.Node) Document) {
	taken := map[string]bool{"": true}
	for _, d := range r.documents.OfKind(r.kind) {
		taken[d.Name] = true
	}
	var left []*yaml.Node
	for _, item := range yamlnode.Items(r.take(list)) {
		if d := document(item); taken[d.Name] {
			left = append(left, item)
		} else {
			taken[d.Name], r.documents = true, append(r.documents, d)
		}
	}
	yamlnode.Append(r.main, left, list.keys()...)
}

// drop removes the kind's document, which the moves made of a feature that is off.
func (r *raising) drop() {
	r.documents = slices.DeleteFunc(r.documents, func(d Document) bool { return d.Kind == r.kind })
}

func number(n int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: strconv.Itoa(n)}
}

func raiseDiscovery(r *raising) {
	const registries = "cluster.discovery.registries"
	old := r.take("cluster.discovery")
	if !yamlnode.True(old, "enabled") {
		return
	}
	if !yamlnode.True(old, "registries", "kubernetes", "disabled") {
		yamlnode.Set(r.main, yamlnode.Bool(false), Path(registries+".kubernetes.disabled").keys()...)
	}
	if service := yamlnode.Get(old, "registries", "service"); !yamlnode.True(service, "disabled") {
		r.documents = append(r.documents, NewDocument(r.kind, "default"))
		endpoint := cmp.Or(yamlnode.Text(service, "endpoint"), constants.DefaultDiscoveryServiceEndpoint)
		r.put(DiscoveryServiceKind+".endpoint", yamlnode.String(endpoint))
	}
}

// diskCondition picks a disk by its path. Only the kernel's own name is its dev_path.
func diskCondition(path string) string {
	if strings.HasPrefix(path, "/dev/disk/") {
		return fmt.Sprintf("%q in disk.symlinks", path)
	}
	return fmt.Sprintf("disk.dev_path == %q", path)
}

func raiseInstall(r *raising) {
	var old v1alpha1.InstallConfig
	if settings := r.before.Get("machine.install"); settings == nil || decode(settings, &old) != nil {
		return
	}
	// A selector wins over a disk.
	if expression, err := old.DiskMatchExpression(); err == nil && expression != nil {
		r.put(InstallDiskSelector, yamlnode.String(expression.String()))
		r.take("machine.install.diskSelector")
	}
	if disk := r.take("machine.install.disk"); disk != nil {
		r.put(InstallDiskSelector, yamlnode.String(diskCondition(disk.Value)))
	}
	// The default has turned round.
	r.put(InstallKind+".provisioning.wipe", yamlnode.Bool(false))
	r.alwaysOn(UseImagesCmdline)
}

// alwaysOn takes a switch that the new document cannot turn off. If it is off, it stays to say so.
func (r *raising) alwaysOn(old Path) {
	if !yamlnode.True(r.take(old)) {
		yamlnode.Set(r.main, yamlnode.Bool(false), old.keys()...)
	}
}

func raiseKubelet(r *raising) {
	if r.documents.Has(r.kind) {
		r.alwaysOn(manifestsDirectoryOff)
	}
}

// raiseNode writes out what a control plane gets without the document.
func raiseNode(r *raising) {
	r.take("machine.kubelet.nodeIP")
	allowed := cmp.Or(r.take("cluster.allowSchedulingOnControlPlanes"), r.take("cluster.allowSchedulingOnMasters"))
	r.put(NodeKind+".nodeIP", yamlnode.Map())
	if !r.before.IsControlPlane() {
		return
	}
	role := func(value string) *yaml.Node {
		return yamlnode.At(yamlnode.String(value), constants.LabelNodeRoleControlPlane)
	}
	r.put(NodeKind+".labels", role(""))
	if !yamlnode.True(allowed) {
		const taints = NodeKind + ".taints"
		r.documents = r.documents.With(taints, Over(role(noSchedule), r.documents.Get(taints)))
	}
}

func raiseCA(r *raising) {
	const issuing, accepted = CAKind + ".issuingCA", CAKind + ".acceptedCAs"
	var certificates []*yaml.Node
	if own := r.documents.Get(issuing + ".cert"); own != nil && r.documents.Get(issuing+".key") == nil {
		certificates, r.documents = append(certificates, own), r.documents.With(issuing, nil)
	}
	for _, item := range yamlnode.Items(r.take("cluster.acceptedCAs")) {
		if certificate := yamlnode.Get(item, "crt"); certificate != nil {
			certificates = append(certificates, unwrapped.toNew(certificate))
		}
	}
	if certificates != nil {
		r.put(accepted, yamlnode.List(certificates...))
	}
}

func raiseKubePrism(r *raising) {
	if r.drop(); yamlnode.True(r.take("machine.features.kubePrism.enabled")) {
		port := Given(r.before.Get("machine.features.kubePrism.port"))
		r.put(KubePrismKind+".port", cmp.Or(port, number(constants.DefaultKubePrismPort)))
	}
}

func raiseTalosAPIAccess(r *raising) {
	if !yamlnode.True(r.take(talosAPIAccess + ".enabled")) {
		r.drop()
	} else if !r.documents.Has(r.kind) {
		r.documents = append(r.documents, NewDocument(r.kind, ""))
	}
}

// raiseAuthorizers writes out the two that Talos adds for the old API server's block, where it adds them.
func raiseAuthorizers(r *raising) {
	if r.before.Has(APIServerKind) || !r.before.IsControlPlane() {
		return
	}
	listed := r.documents.OfKind(r.kind)
	for place, authorizer := range []string{"Node", "RBAC"} {
		if !slices.ContainsFunc(listed, func(d Document) bool { return yamlnode.Text(d.Node, "type") == authorizer }) {
			added := NewDocument(r.kind, strings.ToLower(authorizer))
			yamlnode.Put(added.Node, "type", yamlnode.String(authorizer))
			listed = slices.Insert(listed, place, added)
		}
	}
	r.drop()
	r.documents = append(r.documents, listed...)
}

func raiseEncryption(r *raising) {
	r.put(EncryptionKind+".config", oldEncryption(r.take(secretboxKey), r.take(aescbcKey)))
}

func raiseIssuer(r *raising) {
	if endpoint := r.before.Text(Endpoint); r.documents.Has(r.kind) && endpoint != "" {
		r.put(TokenIssuer, yamlnode.String(endpoint))
	}
}

func raiseAPIServer(r *raising) {
	// Kubernetes dropped the policies in 1.25.
	r.take("cluster.apiServer.disablePodSecurityPolicy")
	if r.documents.Has(r.kind) {
		r.put(StartupProbes, yamlnode.Bool(false))
	}
}

// The only backend that the old form knows.
const (
	flannelBackend = "vxlan"
	flannelPort    = 4789
)

func raiseFlannel(r *raising) {
	name := cmp.Or(r.before.Text(CNI), constants.FlannelCNI)
	if name != constants.CustomCNI {
		r.take("cluster.network.cni")
	}
	if name != constants.FlannelCNI || r.before.Get("cluster.network") == nil || !r.before.IsControlPlane() {
		r.drop()
		return
	}
	r.put(FlannelKind+".backendType", yamlnode.String(flannelBackend))
	r.put(FlannelKind+".backendPort", number(flannelPort))
}

func raiseCoreDNS(r *raising) {
	if r.before.IsControlPlane() {
		r.put(CoreDNSKind+".enabled", yamlnode.Bool(true))
	}
}

// namer returns a function that makes a new document with a value at a key. That has the name of the other side's
// document in which the same text stands at a path below the key.
func (r *raising) namer(key string, path ...string) func(value *yaml.Node) Document {
	names := map[string]string{}
	for _, d := range r.other.OfKind(r.kind) {
		names[yamlnode.Text(yamlnode.Get(d.Node, key), path...)] = d.Name
	}
	return func(value *yaml.Node) Document {
		d := NewDocument(r.kind, names[yamlnode.Text(value, path...)])
		yamlnode.Put(d.Node, key, value)
		return d
	}
}

func raiseURLs(r *raising) {
	const listed, ofCNI, headers = "cluster.extraManifests", "cluster.network.cni.urls", "cluster.extraManifestHeaders"
	named := r.namer("url")
	r.moveEach(ofCNI, named)
	if r.before.Get(ofCNI) != nil && r.get(ofCNI) == nil {
		r.take(CNI)
	}
	r.moveEach(listed, func(url *yaml.Node) Document {
		d := named(url)
		yamlnode.Set(d.Node, r.get(headers), "headers")
		return d
	})
	if r.before.Get(listed) != nil && r.get(listed) == nil {
		r.take(headers)
	}
}

func raisePods(r *raising) {
	r.moveEach("machine.pods", r.namer("pod", "metadata", "name"))
}
