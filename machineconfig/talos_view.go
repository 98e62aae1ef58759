package machineconfig

import (
	"errors"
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

// relocate rewords a finding about an old path for the document that the setting is in.
func (d *draft) relocate(f finding) finding {
	for _, move := range talosdoc.Moves {
		if !d.written.Has(move.Kind()) || d.written.Get(move.Field()) != nil {
			continue
		}
		kind, keys := move.New.Split()
		old := string(move.Field())
		if rest, under := strings.CutPrefix(f.path+".", old+"."); under && f.moved.document == "" {
			f.moved = place{kind, strings.Trim(strings.Join(keys, ".")+"."+rest, ".")}
			if name, _, _ := strings.Cut(rest, "."); move.Old != move.Field() {
				f.moved = place{document: kind + "/" + name}
			}
		}
		now := string(move.New)
		if move.Old != move.Field() {
			now = kind
		}
		f.message, f.hint = strings.ReplaceAll(f.message, old, now), strings.ReplaceAll(f.hint, old, now)
	}
	if f.moved.document != "" {
		f.message = oldWords.Replace(f.message)
	}
	return f
}

// oldWords are those that the checks use without a path.
var oldWords = strings.NewReplacer(
	" extraConfig", " KubeletConfig.config", " auditPolicy", " KubeAuditPolicyConfig",
	"this authorizationConfig", "these authorizers", " admissionControl", " KubeAdmissionControlConfig",
)
