package machineconfig

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/block"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
)

func (d *draft) main() *v1alpha1.Config { return d.decoded[0].(*v1alpha1.Config) }

func forMachinery(document config.Document) []config.Document {
	if open, isOpen := document.(*talosdoc.Open); isOpen {
		return open.ForMachinery()
	}
	return []config.Document{document}
}

// view fills in how machinery and our checks see a draft. They know the settings of Talos 1.14 by their old paths, so
// that each rule exists once.
func (t *talosCluster) view(d *draft) (err error) {
	seen, opens := []config.Document{d.main()}, []config.Document{}
	for _, document := range d.decoded[1:] {
		if _, isOpen := document.(*talosdoc.Open); isOpen {
			opens = append(opens, document)
		}
		seen = append(seen, forMachinery(document)...)
	}
	if t.version.Minor >= newkinds.Since {
		seen = slices.DeleteFunc(seen, isNewSystemVolume)
	}
	if len(opens) > 0 {
		if d.written, err = t.write(append(seen[:1:1], opens...)); err != nil {
			return errors.New("the config cannot be encoded")
		}
		if d.written.Has(talosdoc.NodeKind) {
			// A JSON6902 patch may leave an empty machine.nodeLabels in the text, which a node refuses beside it.
			d.mainText = nil
		}
		// What does not fit an old field is for the new kind's own rules to judge.
		main, _ := decodeTolerantly(d.written.Legacy()[0], newkinds.Since, func(string) bool { return true })
		if main == nil {
			return errors.New("the documents do not make one config")
		}
		seen[0] = main
	}
	d.known, err = container.New(seen...)
	return err
}

// isNewSystemVolume reports whether machinery would refuse a document for its name alone.
func isNewSystemVolume(document config.Document) bool {
	return document.Kind() == block.VolumeConfigKind && slices.Contains(newkinds.SystemVolumes, nameOf(document))
}

func (t *talosInput) write(documents []config.Document) (c talosdoc.Config, err error) {
	for _, document := range documents {
		written, shared := t.written.Load(document)
		if !shared {
			if written, err = talosdoc.Written(document); err != nil {
				return nil, err
			}
		}
		c = append(c, written.(talosdoc.Document))
	}
	return c, nil
}

// relocate rewords the findings about old paths for the documents that the settings are in.
func (d *draft) relocate(findings []finding) {
	if len(findings) == 0 {
		return
	}
	moves := slices.DeleteFunc(slices.Clone(talosdoc.Moves), func(move talosdoc.Move) bool {
		return !d.written.Has(move.Kind()) || d.written.Get(move.Field()) != nil
	})
	for i := range findings {
		f := &findings[i]
		if f.moved.document == "" {
			f.moved = newPlace(cmp.Or(f.path, subjectOf(f.message)), moves)
		}
		f.message, f.hint = withNewPaths(f.message, moves), withNewPaths(f.hint, moves)
		if f.moved.document != "" {
			f.message = oldWords.Replace(f.message)
		}
	}
}

// newPlace returns where an old path is after some moves, or nothing.
func newPlace(path string, moves []talosdoc.Move) place {
	for _, move := range moves {
		rest, under := strings.CutPrefix(path+".", string(move.Field())+".")
		if !under {
			continue
		}
		kind, keys := move.New.Split()
		if name, _, _ := strings.Cut(rest, "."); move.Old != move.Field() {
			return place{document: kind + "/" + name}
		}
		return place{kind, strings.Trim(strings.Join(keys, ".")+"."+rest, ".")}
	}
	return place{}
}

// dottedPath takes in the dot with which machinery starts some.
var dottedPath = regexp.MustCompile(`\.?\w+(\.\w+)+`)

func withNewPaths(text string, moves []talosdoc.Move) string {
	return dottedPath.ReplaceAllStringFunc(text, func(path string) string {
		for _, move := range moves {
			rest, found := strings.CutPrefix(strings.TrimPrefix(path, "."), string(move.Field()))
			switch {
			case !found || rest != "" && rest[0] != '.':
			case move.Old != move.Field():
				return move.Kind() + rest
			default:
				return string(move.New) + rest
			}
		}
		return path
	})
}

// subjects are the fields of machinery's messages, which carry no path.
var subjects = []struct{ text, path string }{
	{"node labels", "machine.nodeLabels"},
	{"node annotations", "machine.nodeAnnotations"},
	{"node taints", "machine.nodeTaints"},
	{"nodeIP subnet", "machine.kubelet.nodeIP.validSubnets"},
	{"kubelet configuration", "machine.kubelet.extraConfig"},
	{"hostDNS.forwardKubeDNSToHost", "machine.features.hostDNS.enabled"},
	{"in allowed roles", "machine.features.kubernetesTalosAPIAccess.allowedRoles"},
	{"controlplane endpoint", string(talosdoc.Endpoint)},
	{"valid DNS name", "cluster.network.dnsDomain"},
	{"apiserver resource", "cluster.apiServer.resources"},
	{"controller-manager resource", "cluster.controllerManager.resources"},
	{"scheduler resource", "cluster.scheduler.resources"},
}

func subjectOf(message string) string {
	for _, subject := range subjects {
		if strings.Contains(message, subject.text) {
			return subject.path
		}
	}
	return ""
}

// oldWords are those that the checks use without a path.
var oldWords = strings.NewReplacer(
	" extraConfig", " KubeletConfig.config", " auditPolicy", " KubeAuditPolicyConfig",
	"this authorizationConfig", "these authorizers", " admissionControl", " KubeAdmissionControlConfig",
)
