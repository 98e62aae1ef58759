package spec

import (
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// longestWord bounds the work that a mistyped key can cause.
const longestWord = 100

// Nearest returns the valid word that takes the fewest edits to reach, whatever the letter case.
// Without any, the distance is greater than that of two words can be.
func Nearest(wrong string, valid []string) (nearest string, distance int) {
	fold := func(word string) string { return strings.ToLower(word[:min(len(word), longestWord)]) }
	wrong, distance = fold(wrong), math.MaxInt
	for _, word := range valid {
		if d := levenshtein.ComputeDistance(wrong, fold(word)); d < distance {
			nearest, distance = word, d
		}
	}
	return nearest, distance
}

// Suggest returns a hint that names the valid word nearest to a wrong one or, if none is near, lists them.
func Suggest(wrong string, valid []string) string {
	hint, _ := suggest(wrong, valid)
	return hint
}

func suggest(wrong string, valid []string) (hint string, guessed bool) {
	const mostListed = 40
	if len(valid) == 0 {
		return "", false
	}
	nearest, distance := Nearest(wrong, valid)
	if distance <= max(2, min(len(wrong), longestWord)/2) || len(valid) > mostListed {
		return `did you mean "` + nearest + `"?`, true
	}
	all := slices.Compact(slices.Sorted(slices.Values(valid)))
	return `the nearest is "` + nearest + `", of: ` + strings.Join(all, ", "), false
}
