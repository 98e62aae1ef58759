package talosdoc

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

var openTypes sync.Map

// openType returns the struct of an [Open]: that of the kind, with the fields that it gained, and with room for unknown
// keys at every level. Machinery's types cannot be extended, so it is made from them while the program runs.
func openType(kind string) reflect.Type {
	cached, ok := openTypes.Load(kind)
	if !ok {
		t := newkinds.Types[kind]
		if t == nil {
			t = reflect.TypeOf(Document{APIVersion: v1alpha1.Version, Kind: kind}.empty()).Elem()
		}
		cached, _ = openTypes.LoadOrStore(kind, widen(t, newkinds.Gained[kind]))
	}
	return cached.(reflect.Type)
}

// widen returns t with the fields of gained, which has the same shape or is nil.
func widen(t, gained reflect.Type) reflect.Type {
	if hasOwnForm(t) {
		return t
	}
	if t.Kind() == reflect.Struct {
		return widenStruct(t, gained)
	}
	if gained != nil && gained.Kind() == t.Kind() {
		gained = gained.Elem()
	}
	switch t.Kind() {
	case reflect.Pointer:
		return reflect.PointerTo(widen(t.Elem(), gained))
	case reflect.Slice:
		return reflect.SliceOf(widen(t.Elem(), gained))
	default:
		return t
	}
}

// hasOwnForm reports whether a type reads or merges itself, which a copy without its methods would not.
func hasOwnForm(t reflect.Type) bool {
	return t == reflect.TypeFor[v1alpha1.Unstructured]() ||
		slices.ContainsFunc([]string{"UnmarshalYAML", "UnmarshalText", "Merge"}, func(method string) bool {
			_, has := reflect.PointerTo(t).MethodByName(method)
			return has
		})
}

const unknownKeysField = "UnknownKeys"

func widenStruct(t, gained reflect.Type) reflect.Type {
	var fields []reflect.StructField
	add := func(field keyedField, gained reflect.Type) {
		name := fmt.Sprintf("Field%d", len(fields))
		fields = append(fields, reflect.StructField{Name: name, Tag: field.Tag, Type: widen(field.Type, gained)})
	}
	own, added := keyedFields(t), keyedFields(gained)
	for _, field := range own {
		inner, _ := added.find(field.key)
		add(field, inner.Type)
	}
	for _, field := range added {
		if _, has := own.find(field.key); !has {
			add(field, nil)
		}
	}
	return reflect.StructOf(append(fields, reflect.StructField{
		Name: unknownKeysField, Tag: `yaml:",inline"`, Type: reflect.TypeFor[map[string]unknownValue](),
	}))
}

func keepsUnknownKeys(t reflect.Type) bool {
	_, keeps := t.FieldByName(unknownKeysField)
	return keeps
}

// keyedField is a field of a struct, or of one that it inlines.
type keyedField struct {
	reflect.StructField
	key string
}

type keyedList []keyedField

func (l keyedList) find(key string) (keyedField, bool) {
	if i := slices.IndexFunc(l, func(field keyedField) bool { return field.key == key }); i >= 0 {
		return l[i], true
	}
	return keyedField{}, false
}

var keyedLists sync.Map

// keyedFields returns the fields that have a key in YAML, in their order.
func keyedFields(t reflect.Type) (fields keyedList) {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	if cached, ok := keyedLists.Load(t); ok {
		return cached.(keyedList)
	}
	for field := range t.Fields() {
		switch key, options, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
		case options == "inline":
			for _, inner := range keyedFields(field.Type) {
				inner.Index = slices.Concat(field.Index, inner.Index)
				fields = append(fields, inner)
			}
		case key != "" && key != "-":
			fields = append(fields, keyedField{field, key})
		}
	}
	keyedLists.Store(t, fields)
	return fields
}

// copyByKeys makes a deep copy. Where the types differ, it copies the fields that have the same key.
func copyByKeys(to, from reflect.Value) {
	switch {
	case from.IsZero():
	case from.Kind() == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		copyByKeys(to.Elem(), from.Elem())
	case from.Kind() == reflect.Interface:
		to.Set(copyOf(from.Elem(), from.Elem().Type()))
	case from.Kind() == reflect.Slice:
		to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
		for i := range from.Len() {
			copyByKeys(to.Index(i), from.Index(i))
		}
	case from.Kind() == reflect.Map:
		to.Set(reflect.MakeMapWithSize(to.Type(), from.Len()))
		for key, value := range from.Seq2() {
			to.SetMapIndex(key, copyOf(value, to.Type().Elem()))
		}
	case to.Type() != from.Type():
		sources := keyedFields(from.Type())
		for _, field := range keyedFields(to.Type()) {
			if source, has := sources.find(field.key); has {
				copyByKeys(to.FieldByIndex(field.Index), from.FieldByIndex(source.Index))
			}
		}
	default:
		// What a struct keeps to itself, nothing else can change.
		to.Set(from)
		for i := 0; from.Kind() == reflect.Struct && i < from.NumField(); i++ {
			if to.Field(i).CanSet() {
				copyByKeys(to.Field(i), from.Field(i))
			}
		}
	}
}

func copyOf(value reflect.Value, t reflect.Type) reflect.Value {
	copied := reflect.New(t).Elem()
	copyByKeys(copied, value)
	return copied
}

// unknownValue is the value of a key that our types lack, under the key "". It merges as a free-form object does, and
// its scalars keep their spelling, since only the node knows whether 1.10 is a number.
type unknownValue map[string]any

type unknownScalar struct{ Tag, Value string }

func (v *unknownValue) UnmarshalYAML(node *yaml.Node) error {
	*v = unknownValue{"": unknownFrom(node)}
	return nil
}

func (v unknownValue) MarshalYAML() (any, error) { return v[""], nil }

func (s unknownScalar) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: s.Tag, Value: s.Value}, nil
}

func unknownFrom(node *yaml.Node) any {
	switch {
	case yamlnode.IsMap(node):
		fields := map[string]any{}
		for key, value := range yamlnode.Fields(node) {
			fields[key.Value] = unknownFrom(value)
		}
		return fields
	case yamlnode.IsList(node):
		items := []any{}
		for _, item := range node.Content {
			items = append(items, unknownFrom(item))
		}
		return items
	}
	return unknownScalar{node.ShortTag(), node.Value}
}
