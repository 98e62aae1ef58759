package talosdoc

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/internal/spec"
)

// fieldName is the form of all of Talos's own keys.
var fieldName = regexp.MustCompile(`^[a-z][a-zA-Z0-9]*$`)

// meantKey says what a key that a struct of a kind lacks may have meant. recognised is false if nothing speaks against
// a field of a later Talos.
func meantKey(kind string, t reflect.Type, key string) (hint string, recognised bool) {
	nearest, distance := spec.Nearest(key, slices.Sorted(maps.Keys(fieldsOf(t))))
	if nearest != "" {
		hint = fmt.Sprintf("the nearest valid key is %q", nearest)
	}
	if !keepsUnknownKeys(t) {
		return hint, true
	}
	if newHome, wasOld := oldName(kind, key); wasOld {
		return newHome, true
	}
	if key == "machine" || key == "cluster" {
		return "the main document starts after a line of ---", true
	}
	if key == "name" && t == openType(kind) {
		return "a config has only one " + kind + ", which has no name", true
	}
	// Two edits turn any short word into another.
	if nearest != "" && distance <= min(2, len(key)/3) {
		return hint, true
	}
	if place := placeOfKey(openType(kind), key, kind); place != "" {
		return "its place is " + place, true
	}
	return hint, !fieldName.MatchString(key)
}

// placeOfKey returns the path at which a type has a key, or "".
func placeOfKey(t reflect.Type, key, path string) string {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	for _, field := range keyedFields(t) {
		if field.key == key {
			return path + "." + key
		}
		if place := placeOfKey(field.Type, key, path+"."+field.key); place != "" {
			return place
		}
	}
	return ""
}

// oldName says where a key went that the main document has in what a kind replaces.
func oldName(kind, key string) (hint string, found bool) {
	s := successorOf(kind)
	if s == nil {
		return "", false
	}
	for _, move := range s.moves {
		if _, keys := move.Old.Split(); keys[len(keys)-1] == key && !strings.HasSuffix(string(move.New), "."+key) {
			return move.Advice(), true
		}
	}
	for _, block := range s.refuses {
		_, keys := block.Split()
		t := reflect.TypeFor[v1alpha1.Config]()
		for _, step := range append(keys, key) {
			for t != nil && t.Kind() == reflect.Pointer {
				t = t.Elem()
			}
			field, _ := keyedFields(t).find(step)
			t = field.Type
		}
		if t != nil {
			hint, _ = AdviceFor(block+"."+Path(key), kind)
			return hint, true
		}
	}
	return "", false
}
