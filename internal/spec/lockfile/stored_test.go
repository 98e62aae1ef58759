package lockfile

import (
	"maps"
	"os"
	"testing"
)

// The first release wrote this file. Locking again must leave git with nothing to show.
func TestStoredLock(t *testing.T) {
	text, err := os.ReadFile("testdata/v1/" + Name)
	if err != nil {
		t.Fatal(err)
	}
	const lists = "https://github.com/k3s-io/k3s/releases/download/v1.32.0%2Bk3s1/sha256sum-"
	want := map[string]string{
		lists + "amd64.txt": "69521f844d743cc0f65b2d896e8d85308846d985c05204398389ea20984c104c",
		lists + "arm.txt":   "82796fb270a22dbf8f67f906ab5d1c7b5a82d82ade25d87ac8b6d70aeb2cf149",
		lists + "arm64.txt": "375c10ea72df9e9c742cbbe48cac797cf6aec00e929cdf51aac915c37f1a1794",
	}
	if got, err := Parse(text); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if again, err := Format(want); err != nil || string(again) != string(text) {
		t.Errorf("it is written again as\n%s%v", again, err)
	}
}
