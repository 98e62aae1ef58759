package spec

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// field is what the tags of a struct field say.
type field struct {
	key    string
	index  []int
	goType reflect.Type
	// owner is the struct that declares the field, under name.
	owner    reflect.Type
	name     string
	required bool
	secret   bool
	// only is the one distribution that honours the field, if not both do.
	only string
	enum []string
}

func (f field) description() string { return Description(f.owner, f.name) }

var fieldCache sync.Map

func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]field)
	}
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if !f.Anonymous {
			fields = append(fields, parseField(t, f))
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func parseField(t reflect.Type, f reflect.StructField) field {
	out := field{index: f.Index, goType: f.Type, owner: t, name: f.Name}
	if embedding := f.Index[:len(f.Index)-1]; len(embedding) > 0 {
		out.owner = t.FieldByIndex(embedding).Type
	}
	out.key, _, _ = strings.Cut(f.Tag.Get("yaml"), ",")
	for word := range strings.SplitSeq(f.Tag.Get("spec"), ",") {
		switch word {
		case "required":
			out.required = true
		case "secret":
			out.secret = true
		default:
			out.only = word
		}
	}
	for word := range strings.SplitSeq(f.Tag.Get("jsonschema"), ",") {
		if value, ok := strings.CutPrefix(word, "enum="); ok {
			out.enum = append(out.enum, value)
		}
	}
	return out
}

// Describe returns the description of the field at a dotted path of File or, failing that, of Node.
// If there is no such field, it returns the field that may be meant as a hint, or else "".
func Describe(path string) (text string, ok bool) {
	fields := slices.Concat(fieldsOf(reflect.TypeFor[Node]()), fieldsOf(reflect.TypeFor[File]()))
	for key := range strings.SplitSeq(path, ".") {
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == key })
		if i < 0 {
			if hint, guessed := suggest(key, keysOf(fields)); guessed {
				return hint, false
			}
			return "", false
		}
		text = fields[i].description()
		t := fields[i].goType
		if t.Kind() == reflect.Pointer && t != anyType {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			break
		}
		fields = fieldsOf(t)
	}
	return text, true
}

func keysOf(fields []field) []string {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	return keys
}
