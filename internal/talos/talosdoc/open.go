package talosdoc

import (
	"errors"
	"reflect"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/merge"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
)

// Open is a decoded document for which machinery has no type, or too old a one. It has the fields of Talos 1.14, and
// keeps any other key as it is written. Machinery's own functions merge it, delete from it and encode it.
type Open struct {
	kind string
	// fields points to a value of the kind's [openType].
	fields any
}

func newOpen(kind string) *Open {
	return &Open{kind: kind, fields: reflect.New(openType(kind)).Interface()}
}

// opened returns a copy of a document that is not the main one.
func opened(document config.Document) *Open {
	open := newOpen(document.Kind())
	copyByKeys(reflect.ValueOf(open.fields).Elem(), reflect.ValueOf(fieldsIn(document)).Elem())
	return open
}

// fieldsIn returns a pointer to the struct that has a document's fields.
func fieldsIn(document config.Document) any {
	if open, isOpen := document.(*Open); isOpen {
		return open.fields
	}
	return document
}

// Kind is that of the document.
func (o *Open) Kind() string { return o.kind }

// APIVersion is the one that we know.
func (o *Open) APIVersion() string { return v1alpha1.Version }

// Name is empty for a kind without names.
func (o *Open) Name() string {
	name, _ := Field(o, "name").(string)
	return name
}

// Clone returns a deep copy.
func (o *Open) Clone() config.Document { return opened(o) }

// MarshalYAML hands the encoder the fields.
func (o *Open) MarshalYAML() (any, error) { return o.fields, nil }

func (o *Open) copyTo(target any) {
	copyByKeys(reflect.ValueOf(target).Elem(), reflect.ValueOf(o.fields).Elem())
}

// As returns a document as one of the types of package newkinds.
func As[T any](o *Open) *T {
	typed := new(T)
	o.copyTo(typed)
	return typed
}

// ForMachinery returns what machinery can know of the document: an older kind without its new fields, or the links that
// a new kind makes.
func (o *Open) ForMachinery() []config.Document {
	switch {
	case o.kind == vethKind:
		return As[newkinds.VethConfig](o).Links()
	case newkinds.Types[o.kind] != nil:
		return nil
	}
	older := Document{APIVersion: v1alpha1.Version, Kind: o.kind}.empty()
	o.copyTo(older)
	return []config.Document{older}
}

// Faults returns what a node refuses in the fields that are new.
func (o *Open) Faults() []newkinds.Fault {
	t := newkinds.Types[o.kind]
	if t == nil {
		if t = newkinds.Gained[o.kind]; t == nil {
			return nil
		}
	}
	typed := reflect.New(t).Interface()
	o.copyTo(typed)
	return newkinds.Check(typed)
}

// Written returns a decoded document as Talos would write it. The error may quote the document.
func Written(document config.Document) (Document, error) {
	written := Document{APIVersion: document.APIVersion(), Node: &yaml.Node{}}
	if _, isMain := document.(*v1alpha1.Config); !isMain {
		written.Kind = document.Kind()
	}
	if named, hasName := document.(config.NamedDocument); hasName {
		written.Name = named.Name()
	}
	return written, written.Node.Encode(document)
}

// Merge applies one document of a patch by Talos's rules. It may change the target, and never the patch.
func Merge(target, patch config.Document) (config.Document, error) {
	open, targetIsOpen := target.(*Open)
	if _, patchIsOpen := patch.(*Open); !targetIsOpen && !patchIsOpen {
		// Machinery lets its result point into the patch.
		return target, merge.Merge(target, patch.Clone())
	}
	if !targetIsOpen {
		open = opened(target)
	}
	if err := merge.Merge(open.fields, opened(patch).fields); err != nil {
		// All but the cause spells out a type without a name.
		return open, errors.New(err.Error()[strings.LastIndex(err.Error(), ": ")+2:])
	}
	return open, nil
}

// Delete applies a deletion that was loaded as one of the main document, since machinery loads none for a kind that it
// does not know. Its path holds in any document.
func Delete(selector configloader.Selector, target config.Document) error {
	return selector.ApplyTo(&struct {
		config.Document
		Target any `yaml:",inline"`
	}{&v1alpha1.Config{}, fieldsIn(target)})
}
