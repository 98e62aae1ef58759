package clusters

import (
	"strings"
	"testing"
)

func TestInRolloutOrder(t *testing.T) {
	// "a<c" is the cluster a, with "after: [c]".
	for given, want := range map[string]string{
		"a b c":       "a b c",
		"a<b b<c c":   "c b a",
		"a<c<b b c d": "b c a d",
		"a<gone b":    "a b",
		"a<b b<a":     "a b",
	} {
		var all []*Cluster
		for entry := range strings.FieldsSeq(given) {
			names := strings.Split(entry, "<")
			all = append(all, &Cluster{Folder: names[0], After: names[1:]})
		}
		var got []string
		for _, c := range InRolloutOrder(all) {
			got = append(got, c.Folder)
		}
		if strings.Join(got, " ") != want || all[0].Folder != "a" {
			t.Errorf("%s: got %v, want %s and the input unchanged", given, got, want)
		}
	}
}
