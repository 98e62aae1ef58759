package talosdoc

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Mistake is a key or a value that does not fit a document's type.
type Mistake struct {
	Line          int
	Message, Hint string
	// Key and Value are what does not fit, and Parent holds them. Key is nil in a list.
	Parent, Key, Value *yaml.Node
	UnknownKey         bool
	// MayBeNewer marks an unknown key that resembles nothing we know, and so may be of a later Talos.
	MayBeNewer bool
}

// Known reports whether there is a type for the document.
func (d Document) Known() bool { return d.empty() != nil }

var emptyDocuments sync.Map

// empty returns a new value of the document's type, or nil. Machinery's registry is
// internal, so it is asked by loading a bare document.
func (d Document) empty() config.Document {
	if d.Kind == Main {
		return &v1alpha1.Config{}
	}
	if rowsByKind[d.Kind] == nil || d.APIVersion != v1alpha1.Version {
		return nil
	}
	if newkinds.Types[d.Kind] != nil {
		return newOpen(d.Kind)
	}
	cached, ok := emptyDocuments.Load(d.Kind)
	if !ok {
		loaded, err := configloader.NewFromBytes([]byte("apiVersion: v1alpha1\nkind: " + d.Kind))
		if err != nil {
			return nil
		}
		cached, _ = emptyDocuments.LoadOrStore(d.Kind, loaded.Documents()[0])
	}
	return cached.(config.Document).Clone()
}

// Decode is [Document.DecodeOn] for the newest Talos.
func (d Document) Decode() (config.Document, []Mistake) { return d.DecodeOn(newkinds.Since) }

// DecodeOn returns a known document as machinery's type or, where that lacks a field, as an [*Open]. It returns nil if
// a minor of Talos v1 would find a mistake in it, unless all of them are keys that may be newer than our types.
func (d Document) DecodeOn(minor int) (config.Document, []Mistake) {
	typed, mistakes := d.decodeInto(d.empty())
	if _, isOpen := typed.(*Open); !isOpen && d.Kind != Main && slices.ContainsFunc(mistakes, isUnknownKey) {
		open, left := d.decodeInto(newOpen(d.Kind))
		if minor >= newkinds.Since {
			typed, mistakes = open, left
		}
		for i, m := range mistakes {
			if m.UnknownKey && !slices.ContainsFunc(left, func(other Mistake) bool { return other.Key == m.Key }) {
				mistakes[i].Hint = fmt.Sprintf("it needs Talos v1.%d", newkinds.Since)
			}
		}
	}
	if slices.ContainsFunc(mistakes, func(m Mistake) bool { return !m.MayBeNewer }) {
		return nil, mistakes
	}
	return typed, mistakes
}

func isUnknownKey(m Mistake) bool { return m.UnknownKey }

func (d Document) decodeInto(typed config.Document) (config.Document, []Mistake) {
	into := fieldsIn(typed)
	c := checker{kind: d.Kind, values: decode(d.Node, into) != nil}
	c.check(reflect.TypeOf(into), nil, nil, d.Node, d.ID())
	if c.values && !slices.ContainsFunc(c.mistakes, func(m Mistake) bool { return !m.MayBeNewer }) {
		c.add(nil, nil, d.Node, "the document is not valid", "")
	}
	return typed, c.mistakes
}

func decode(node *yaml.Node, into any) (err error) {
	// Some of machinery's own unmarshalers panic on a value of the wrong shape.
	defer func() {
		if recover() != nil {
			err = errors.New("not decodable")
		}
	}()
	return yamlnode.Unmarshal(node, into)
}

// checker walks a document beside its type.
type checker struct {
	kind string
	// values is true when decoding failed, and each value has to be tried alone.
	values   bool
	mistakes []Mistake
}

func (c *checker) add(parent, key, value *yaml.Node, message, hint string) {
	c.mistakes = append(c.mistakes, Mistake{
		Line: cmp.Or(key, value).Line, Message: message, Hint: hint,
		Parent: parent, Key: key, Value: value,
	})
}

func (c *checker) check(t reflect.Type, parent, key, node *yaml.Node, path string) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case yamlnode.IsMap(node) && t == reflect.TypeFor[v1alpha1.Unstructured]():
		c.checkMapping(reflect.TypeFor[map[string]any](), node, path)
	case yamlnode.IsMap(node) && takesMapping(t):
		c.checkMapping(t, node, path)
	case t == reflect.TypeFor[[]byte]():
		if c.values && !isBase64(node) {
			c.add(parent, key, node, path+" is not base64", "")
		}
	case yamlnode.IsList(node) && t.Kind() == reflect.Slice:
		for i, item := range node.Content {
			at := fmt.Sprintf("%s[%d]", path, i)
			// Machinery keeps such an item as a nil pointer, and trips over it later.
			if yamlnode.IsNull(item) && t.Elem().Kind() == reflect.Pointer {
				c.add(node, nil, item, at+" is empty", "remove the item")
				continue
			}
			c.check(t.Elem(), node, nil, item, at)
		}
	case c.values && decode(node, reflect.New(t).Interface()) != nil:
		c.add(parent, key, node, fmt.Sprintf("%s is not %s", cmp.Or(path, "the document"), describe(t)), "")
	}
}

// takesMapping is false for a struct that hides its fields, such as an address: it is written as a scalar.
func takesMapping(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		return t.NumField() == 0 || len(fieldsOf(t)) > 0
	}
	return t.Kind() == reflect.Map
}

func isBase64(node *yaml.Node) bool {
	_, err := base64.StdEncoding.DecodeString(node.Value)
	return err == nil && yamlnode.IsScalar(node)
}

func (c *checker) checkMapping(t reflect.Type, node *yaml.Node, path string) {
	isSet := map[string]bool{}
	for key, value := range yamlnode.Fields(node) {
		twice := isSet[key.Value]
		isSet[key.Value] = true
		at := strings.TrimPrefix(path+"."+key.Value, ".")
		switch {
		case c.values && twice:
			c.add(node, key, value, at+" is set twice", "")
		case t.Kind() == reflect.Map:
			c.check(t.Elem(), node, key, value, at)
		case fieldsOf(t)[key.Value] != nil:
			c.check(fieldsOf(t)[key.Value], node, key, value, at)
		default:
			hint, recognised := meantKey(c.kind, t, key.Value)
			where := cmp.Or(path, "the main document")
			c.add(node, key, value, fmt.Sprintf("unknown key %s in %s", yamlnode.QuoteKey(key.Value), where), hint)
			added := &c.mistakes[len(c.mistakes)-1]
			added.UnknownKey, added.MayBeNewer = true, !recognised && keepsUnknownKeys(t)
		}
	}
}

var structFields sync.Map

// fieldsOf maps the YAML keys of a struct to their types.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if cached, ok := structFields.Load(t); ok {
		return cached.(map[string]reflect.Type)
	}
	fields := yamlnode.FieldTypes(t)
	structFields.Store(t, fields)
	return fields
}

// describe names what a field of type t takes.
func describe(t reflect.Type) string {
	for _, method := range []string{"UnmarshalYAML", "UnmarshalText"} {
		if _, ok := reflect.PointerTo(t).MethodByName(method); ok {
			return "a valid " + t.Name()
		}
	}
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[newkinds.FileMode]():
		return "a mode, such as 0o644"
	case t.Name() == "Duration":
		return "a duration, such as 30s"
	case zero.CanInt() || zero.CanUint():
		return "a whole number in range"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Slice:
		return "a list"
	default:
		return "a mapping"
	}
}

// Field returns what a decoded document holds at a path of YAML keys, or nil.
func Field(typed config.Document, keys ...string) any {
	value := reflect.ValueOf(fieldsIn(typed))
	for _, key := range keys {
		if value = reflect.Indirect(value); value.Kind() != reflect.Struct {
			return nil
		}
		value = fieldByKey(value, key)
	}
	if !value.IsValid() {
		return nil
	}
	return value.Interface()
}

func fieldByKey(parent reflect.Value, key string) reflect.Value {
	if field, has := keyedFields(parent.Type()).find(key); has {
		return parent.FieldByIndex(field.Index)
	}
	return reflect.Value{}
}
