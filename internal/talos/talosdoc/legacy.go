package talosdoc

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Legacy returns the config as a reader of the main document needs it: each setting that Talos 1.14 moved is at its old
// path, in its old spelling, and the documents that held them are gone. It is for reading, and never for a node, since
// it loses what has no old path. The encryption of Secrets keeps its document: see [Config.StorageKeys].
//
// A worker that has a KubeNetworkConfig does not know the CNI, so its [CNI] stays unset.
func (c Config) Legacy() Config {
	i := c.index(Main)
	if i < 0 || !slices.ContainsFunc(successors, func(s *successor) bool { return c.holds(s.kind) }) {
		return c
	}
	legacy := slices.Clone(c)
	main := yamlnode.Clone(c[i].Node)
	legacy[i].Node = main
	for _, s := range successors {
		documents := c.OfKind(s.kind)
		if len(documents) > 0 && s.list() != "" && len(s.refuses) > 0 {
			yamlnode.Delete(main, s.list().keys()...)
		}
		var items []*yaml.Node
		for _, d := range documents {
			// The functions below change what they were given.
			document, into := yamlnode.Clone(d.Node), main
			if s.list() != "" {
				into = yamlnode.Map()
				items = append(items, into)
			}
			s.foldFields(into, document)
			if s.fold != nil {
				s.fold(main, document)
			}
		}
		yamlnode.Append(main, items, s.list().keys()...)
	}
	return slices.DeleteFunc(legacy, func(d Document) bool {
		return successorOf(d.Kind) != nil && d.Kind != ResolverKind && d.Kind != EncryptionKind
	})
}

// foldFields writes a document's fields into the main document, or into an item of the successor's list.
func (s *successor) foldFields(into, document *yaml.Node) {
	for _, move := range s.moves {
		value, old := yamlnode.Get(document, move.New.keys()...), move.Old.keys()
		if s.list() != "" {
			old = old[len(old)-1:]
		}
		if move.spelling != reshaped && Given(value) != nil {
			yamlnode.Set(into, Over(move.spelling.toOld(value), yamlnode.Get(into, old...)), old...)
		}
	}
}

func set(main *yaml.Node, path Path, value *yaml.Node) { yamlnode.Set(main, value, path.keys()...) }

func switchOn(path Path) func(main, document *yaml.Node) {
	return func(main, _ *yaml.Node) { set(main, path, yamlnode.Bool(true)) }
}

func appendTo(list Path, key string) func(main, document *yaml.Node) {
	return func(main, document *yaml.Node) {
		if yamlnode.Get(main, list.keys()...) == nil {
			set(main, list, yamlnode.List())
		}
		if items, value := yamlnode.Get(main, list.keys()...), yamlnode.Get(document, key); value != nil {
			items.Content = append(items.Content, value)
		}
	}
}

func foldDiscovery(main, document *yaml.Node) {
	set(main, "cluster.discovery.enabled", yamlnode.Bool(true))
	set(main, "cluster.discovery.registries.kubernetes.disabled", yamlnode.Bool(true))
	set(main, "cluster.discovery.registries.service.endpoint", yamlnode.Get(document, "endpoint"))
}

// quotedPath finds the path in what may be a [diskCondition].
var quotedPath = regexp.MustCompile(`"/[^"]*"`)

// foldInstall names a disk only if the selector does no more than that.
func foldInstall(main, document *yaml.Node) {
	match := yamlnode.Text(document, InstallDiskSelector.keys()...)
	if disk, err := strconv.Unquote(quotedPath.FindString(match)); err == nil && diskCondition(disk) == match {
		set(main, "machine.install.disk", yamlnode.String(disk))
	}
	if yamlnode.Get(document, "provisioning", "wipe") == nil {
		set(main, "machine.install.wipe", yamlnode.Bool(true))
	}
	set(main, UseImagesCmdline, yamlnode.Bool(true))
}

func foldKubelet(main, _ *yaml.Node) { set(main, manifestsDirectoryOff, yamlnode.Bool(true)) }

const noSchedule = "NoSchedule"

// foldNode leaves out what a control plane gets by itself in the old form.
func foldNode(main, document *yaml.Node) {
	const role = constants.LabelNodeRoleControlPlane
	if !(Config{{Node: main}}).IsControlPlane() {
		return
	}
	yamlnode.Delete(main, "machine", "nodeLabels", role)
	if yamlnode.Text(document, "taints", role) == noSchedule {
		yamlnode.Delete(main, "machine", "nodeTaints", role)
	} else {
		set(main, "cluster.allowSchedulingOnControlPlanes", yamlnode.Bool(true))
	}
}

// foldNetwork runs before foldFlannel.
func foldNetwork(main, _ *yaml.Node) {
	if (Config{{Node: main}}).IsControlPlane() && yamlnode.Get(main, CNI.keys()...) == nil {
		set(main, CNI, yamlnode.String(constants.NoneCNI))
	}
}

func foldFlannel(main, _ *yaml.Node) { set(main, CNI, yamlnode.String(constants.FlannelCNI)) }

func foldCA(main, document *yaml.Node) {
	accepted := yamlnode.Items(document, "acceptedCAs")
	if len(accepted) > 0 && yamlnode.Get(document, "issuingCA") == nil {
		set(main, "cluster.ca.crt", unwrapped.toOld(accepted[0]))
		set(main, "cluster.ca.key", yamlnode.String(""))
		accepted = accepted[1:]
	}
	// Beside the document, the node ignores the old list.
	yamlnode.Delete(main, "cluster", "acceptedCAs")
	for _, certificate := range accepted {
		yamlnode.Append(main, []*yaml.Node{yamlnode.At(unwrapped.toOld(certificate), "crt")}, "cluster", "acceptedCAs")
	}
}
