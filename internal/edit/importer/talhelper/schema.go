package talhelper

import (
	"cmp"
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/block"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/runtime/extensions"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// shape is what may stand at one place of a talconfig. With no field set, anything may.
type shape struct {
	keys map[string]shape
	// item is the shape of a list's items.
	item *shape
	// like is a Go type, mostly one of Talos's own, that the value must decode into.
	like reflect.Type
}

type keys = map[string]shape

func like[T any]() shape { return shape{like: reflect.TypeFor[T]()} }

func listOf(k keys) shape { return shape{item: &shape{keys: k}} }

func with(base, more keys) keys {
	k := maps.Clone(base)
	maps.Copy(k, more)
	return k
}

var (
	text   = like[string]()
	texts  = like[[]string]()
	flag   = like[bool]()
	labels = like[map[string]string]()
)

// settingKeys may stand on a node, and under controlPlane and worker.
var settingKeys = keys{
	"certSANs":            texts,
	"disableSearchDomain": flag,
	"extensionServices": listOf(keys{
		"name": text, "configFiles": like[extensions.ConfigFileList](), "environment": texts,
	}),
	"extraManifests": texts,
	"filenameTmpl":   text,
	"imageSchematic": {},
	"ingressFirewall": {keys: keys{
		"defaultAction": like[nethelpers.DefaultAction](),
		"rules": listOf(keys{
			"name": text, "portSelector": like[network.RulePortSelector](), "ingress": like[network.IngressConfig](),
		}),
	}},
	"kernelModules": like[[]v1alpha1.KernelModuleConfig](),
	"machineDisks":  like[[]v1alpha1.MachineDisk](),
	"machineFiles":  listOf(with(keysOf(reflect.TypeFor[v1alpha1.MachineFile]()), keys{"skipEnvsubst": flag})),
	"machineSpec": {keys: keys{
		"mode": text, "secureboot": flag, "useUKI": flag, "arch": text, "bootMethod": text, "imageSuffix": text,
	}},
	"nameservers":         texts,
	"networkInterfaces":   like[[]v1alpha1.Device](),
	"noSchematicValidate": flag,
	"nodeAnnotations":     labels,
	"nodeLabels":          labels,
	"nodeTaints":          labels,
	"patches":             texts,
	"schematic":           {},
	"talosImageURL":       text,
	"userVolumes": listOf(with(volumeKeys,
		keys{"volumeType": like[block.VolumeType](), "filesystem": like[block.FilesystemSpec]()})),
	"volumes": listOf(volumeKeys),
}

var volumeKeys = keys{
	"name": text, "provisioning": like[block.ProvisioningSpec](), "encryption": like[block.EncryptionSpec](),
}

var talconfigShape = shape{keys: keys{
	"additionalApiServerCertSans":    texts,
	"additionalMachineCertSans":      texts,
	"allowSchedulingOnControlPlanes": flag,
	"allowSchedulingOnMasters":       flag,
	"clusterName":                    text,
	"clusterPodNets":                 texts,
	"clusterSvcNets":                 texts,
	"cniConfig":                      like[v1alpha1.CNIConfig](),
	"controlPlane":                   {keys: settingKeys},
	"domain":                         text,
	"endpoint":                       text,
	"imageFactory": {keys: keys{
		"protocol": text, "registryURL": text, "installerURLTmpl": text, "schematicEndpoint": text, "ISOURLTmpl": text,
	}},
	"inlineManifests":   listOf(keys{"name": text, "contents": text, "skipEnvsubst": flag}),
	"kubernetesVersion": text,
	"nodes": listOf(with(settingKeys, keys{
		"controlPlane": flag, "hostname": text, "ignoreHostname": flag, "ipAddress": text,
		"installDisk": text, "installDiskSelector": like[v1alpha1.InstallDiskSelector](),
		"overrideExtraManifests": flag, "overrideMachineCertSANs": flag, "overridePatches": flag,
	})),
	"patches":      texts,
	"talosVersion": text,
	"worker":       {keys: settingKeys},
}}

// keysOf returns the YAML keys of a struct.
func keysOf(t reflect.Type) keys {
	k := keys{}
	for field := range t.Fields() {
		switch name, options, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
		case strings.Contains(options, "inline"):
			maps.Copy(k, keysOf(field.Type))
		case name != "" && name != "-":
			k[name] = shape{like: field.Type}
		}
	}
	return k
}

// unfold describes a Go type by its keys or items, unless it decodes itself.
func (s shape) unfold() shape {
	t := s.like
	if t == nil {
		return s
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	_, custom := reflect.PointerTo(t).MethodByName("UnmarshalYAML")
	switch {
	case custom || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return s
	case t.Kind() == reflect.Struct:
		return shape{keys: keysOf(t)}
	case t.Kind() == reflect.Slice:
		return shape{item: &shape{like: t.Elem()}}
	default:
		return s
	}
}

// check reports each key and value under n that talhelper does not know. It removes the unknown keys.
func (s *source) check(n *yamlnode.Node, want shape, name string) {
	switch want = want.unfold(); {
	case yamlnode.IsNull(n):
	case want.keys != nil && !yamlnode.IsMap(n):
		s.fail(n, name+" must be a mapping", "")
	case want.keys != nil:
		s.checkKeys(n, want.keys)
	case want.item != nil && !yamlnode.IsList(n):
		s.fail(n, name+" must be a list", "")
	case want.item != nil:
		for _, item := range n.Content {
			s.check(item, *want.item, "an item of "+name)
		}
		n.Content = slices.DeleteFunc(n.Content, yamlnode.IsNull)
	case want.like != nil && n.Decode(reflect.New(want.like).Interface()) != nil:
		// The decoder's own message quotes the value, which may come from an encrypted variable.
		s.fail(n, name+" has a value of the wrong form", "")
	}
}

func (s *source) checkKeys(n *yamlnode.Node, known keys) {
	for i, name := range yamlnode.Keys(n) {
		if slices.Index(yamlnode.Keys(n), name) < i {
			s.fail(n.Content[2*i], fmt.Sprintf("key %q is given twice", name), "")
		}
	}
	for _, name := range yamlnode.Keys(n) {
		key, value := yamlnode.Key(n, name), yamlnode.Get(n, name)
		if want, ok := known[name]; ok {
			s.check(value, want, name)
			continue
		}
		switch {
		case n == s.root && importer.HoldsAnchor(value) && nearest(name, known) == "":
			s.note(key, "%q is no talconfig key; its anchors were used, and it was left out", name)
		case s.options.IgnoreUnknown:
			s.note(key, "unknown key %s was left out", yamlnode.QuoteKey(name))
		default:
			s.fail(key, "unknown key "+yamlnode.QuoteKey(name),
				nearest(name, known)+"talhelper ignores it, and so does --ignore-unknown")
		}
		yamlnode.Delete(n, name)
	}
}

// linuxNames are the names that other tools give to a key.
var linuxNames = map[string]string{"slaves": "interfaces", "members": "interfaces"}

// nearest suggests the known key that name was probably meant to be.
func nearest(name string, known keys) string {
	best, distance := spec.Nearest(cmp.Or(linuxNames[name], name), slices.Sorted(maps.Keys(known)))
	if distance >= len(name)/3+2 {
		return ""
	}
	return fmt.Sprintf("did you mean %q? ", best)
}
