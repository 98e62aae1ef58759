package spec

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// field is what the tags of a struct field say.
type field struct {
	key      string
	index    []int
	required bool
	secret   bool
	// only is the one distribution that honours the field, if not both do.
	only string
	enum []string
}

var fieldCache sync.Map

func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]field)
	}
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if !f.Anonymous {
			fields = append(fields, parseField(f))
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func parseField(f reflect.StructField) field {
	out := field{index: f.Index}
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

// Suggest returns a hint that names the valid word nearest to a wrong one or, if none is near, lists them.
func Suggest(wrong string, valid []string) string {
	const longest, mostListed = 100, 40
	if len(valid) == 0 {
		return ""
	}
	wrong = strings.ToLower(wrong[:min(len(wrong), longest)])
	nearest, least := "", longest+1
	for _, word := range valid {
		distance := levenshtein.ComputeDistance(wrong, strings.ToLower(word[:min(len(word), longest)]))
		if distance < least {
			nearest, least = word, distance
		}
	}
	if least <= max(2, len(wrong)/2) || len(valid) > mostListed {
		return `did you mean "` + nearest + `"?`
	}
	return "use one of " + strings.Join(slices.Sorted(slices.Values(valid)), ", ")
}
