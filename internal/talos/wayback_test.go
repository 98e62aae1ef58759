package talos

import (
	"os"
	"strings"
	"testing"
)

func TestAWayBackOpensOnlyForItsClusterAndNode(t *testing.T) {
	const former = "version: v1alpha1\nmachine: {type: worker}\n"
	secret := []byte("the key of the Talos CA")
	fresh, err := (&wayBack{
		ID: "id", Former: former, Tried: "tried", After: "after", Wanted: "wanted", MadeManifestsDue: true,
	}).seal(secret, "worker1")
	if err != nil {
		t.Fatal(err)
	}
	stored, err := os.ReadFile("testdata/v3/way-back.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, value := range []string{fresh, strings.TrimSpace(string(stored))} {
		w := openWayBack(value, secret, "worker1")
		if w == nil || w.Former != former || w.former.role() != "worker" || !w.MadeManifestsDue ||
			w.ID+w.Tried+w.After+w.Wanted != "idtriedafterwanted" {
			t.Errorf("%s opens as %+v", value, w)
		}
		if openWayBack(value, []byte("another"), "worker1") != nil || openWayBack(value, secret, "worker2") != nil ||
			openWayBack(value[:len(value)-8], secret, "worker1") != nil ||
			openWayBack(wayBackPrefix, secret, "") != nil {
			t.Error("it opens with another key, on another node, or when it is cut short")
		}
	}
}

func TestAWayBackSharesMeta(t *testing.T) {
	if key, _ := findWayBack(map[string]string{"0x0e": notePrefix + "{}", "0x0c": "the user's"}); key != 0x0d {
		t.Errorf("it would take the key %#x", key)
	}
	full := map[string]string{"0x0e": "the user's", "0x0d": wayBackPrefix, "0x0c": "the user's"}
	if key, value := findWayBack(full); key != 0x0d || value == "" {
		t.Errorf("it is found at %#x", key)
	}
	if slot, err := findNote(full); err != nil || slot.key != 0x0d || slot.taken {
		t.Errorf("a restore gets %+v: %v", slot, err)
	}
}
