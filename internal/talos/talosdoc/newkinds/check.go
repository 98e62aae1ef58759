package newkinds

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Fault is something that a node refuses in a document, or only warns of.
type Fault struct {
	// Field is the dotted path within the document, and Message follows it in a sentence.
	Field, Message, Hint string
	Warning              bool
	// Missing marks a field that is required and not there.
	Missing bool
	// OfSecret marks a fault in the form of a key or a certificate, which a placeholder for one has too.
	OfSecret bool
}

// ruled is a type with rules that its tags cannot say.
type ruled interface{ faults() []Fault }

// Check returns what is wrong with a finished document, which is a pointer to one of [Types] or [Gained]. It leaves
// out what machinery checks in the fields of the main document that the kind replaces.
func Check(document any) []Fault {
	faults := checkTags(reflect.ValueOf(document), "")
	if own, ok := document.(ruled); ok {
		faults = append(faults, own.faults()...)
	}
	return faults
}

func checkTags(value reflect.Value, path string) (faults []Fault) {
	value = reflect.Indirect(value)
	if value.Kind() == reflect.Slice {
		for i := range value.Len() {
			faults = append(faults, checkTags(value.Index(i), fmt.Sprintf("%s.%d", path, i))...)
		}
	}
	if value.Kind() != reflect.Struct {
		return faults
	}
	var alternatives []string
	chosen := 0
	for field, inner := range value.Fields() {
		tag, isRead := field.Tag.Lookup("yaml")
		if !isRead {
			continue
		}
		key, _, _ := strings.Cut(tag, ",")
		at, allowed := strings.Trim(path+"."+key, "."), strings.Fields(field.Tag.Get("enum"))
		switch check := field.Tag.Get("check"); {
		case check == "required" && isEmpty(inner):
			faults = append(faults, Fault{Field: at, Message: "is required", Missing: true})
		case check == "one-of":
			if alternatives = append(alternatives, key); !isEmpty(inner) {
				chosen++
			}
		case len(allowed) > 0 && !isEmpty(inner) && !slices.Contains(allowed, inner.String()):
			faults = append(faults, Fault{Field: at, Message: "is not one of " + strings.Join(allowed, ", ")})
		}
		faults = append(faults, checkTags(inner, at)...)
	}
	if len(alternatives) > 0 && chosen != 1 {
		faults = append(faults, Fault{Field: path, Message: "needs exactly one of " + strings.Join(alternatives, ", ")})
	}
	return faults
}

func isEmpty(value reflect.Value) bool {
	if object, ok := reflect.TypeAssert[Object](value); ok {
		return len(object.Object) == 0
	}
	return value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0
}

// faultIf returns one fault or none.
func faultIf(wrong bool, field, message string, hint ...string) []Fault {
	if !wrong {
		return nil
	}
	return []Fault{{Field: field, Message: message, Hint: cmp.Or(hint...)}}
}

func ofSecret(faults []Fault) []Fault {
	for i := range faults {
		faults[i].OfSecret = true
	}
	return faults
}

func isOff(enabled *bool) bool { return enabled != nil && !*enabled }

func isOn(enabled *bool) bool { return enabled != nil && *enabled }
