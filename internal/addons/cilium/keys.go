package cilium

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gitopsctl/gitopsctl/internal/spec"
)

// KeysVersion is the chart that the known keys are from.
const KeysVersion = "1.20.0"

//go:embed keys.txt
var keyList string

// keyTree maps each key to the keys below it.
type keyTree map[string]keyTree

var knownPaths = sync.OnceValue(func() []string {
	lines := strings.Split(strings.TrimSpace(keyList), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "#") })
})

var knownKeys = sync.OnceValue(func() keyTree {
	root := keyTree{}
	for _, path := range knownPaths() {
		at := root
		for key := range strings.SplitSeq(path, ".") {
			if at[key] == nil {
				at[key] = keyTree{}
			}
			at = at[key]
		}
	}
	return root
})

// UnknownKey is a value that the chart would silently ignore.
type UnknownKey struct {
	Path string
	// Nearest is the likely meaning, or empty.
	Nearest string
	// Dotted is true for a key written as on Helm's command line, which a values file does not split.
	Dotted bool
}

// UnknownKeys returns the keys that the chart does not have, sorted.
func UnknownKeys(values Values) []UnknownKey {
	return unknownKeys("", values, knownKeys())
}

func unknownKeys(prefix string, values map[string]any, known keyTree) []UnknownKey {
	if known["*"] != nil {
		return nil
	}
	var found []UnknownKey
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if known[key] == nil {
			found = append(found, UnknownKey{
				Path: prefix + key, Nearest: nearest(prefix, key, known), Dotted: strings.Contains(key, "."),
			})
		} else if below, isMap := values[key].(map[string]any); isMap {
			found = append(found, unknownKeys(prefix+key+".", below, known[key])...)
		}
	}
	return found
}

// nearest prefers a similar key in the same place, and then the same key at the shortest other path.
func nearest(prefix, key string, siblings keyTree) string {
	if sibling, distance := spec.Nearest(key, slices.Sorted(maps.Keys(siblings))); distance < len(key)/3+2 {
		return prefix + sibling
	}
	best := ""
	for _, path := range knownPaths() {
		parent, _, hasKey := strings.Cut("."+path+".", "."+key+".")
		if elsewhere := strings.TrimPrefix(parent+"."+key, "."); hasKey && (best == "" || len(elsewhere) < len(best)) {
			best = elsewhere
		}
	}
	return best
}
