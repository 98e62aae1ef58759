package lockfile

import (
	"maps"
	"strings"
	"testing"
)

func TestWhatIsWrittenIsRead(t *testing.T) {
	digest := strings.Repeat("0", 64)
	for _, digests := range []map[string]string{
		{}, {"https://a.test/x?y=z#a: b": digest, "https://b.test/" + strings.Repeat("long ", 40): digest},
	} {
		text, err := Format(digests)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Parse(text); err != nil || !maps.Equal(got, digests) {
			t.Errorf("got %v, %v from\n%s", got, err, text)
		}
	}
}

// A mistake must never leave a URL quietly unlocked.
func TestParse(t *testing.T) {
	digest := strings.Repeat("ab", 32)
	entry := func(digest string) string { return "  - {url: u, sha256: " + digest + "}\n" }
	const start = "version: 1\nfiles:\n"
	for text, failure := range map[string]string{
		start + entry(digest) + entry(strings.ToUpper(digest)):           "",
		"\ufeff" + strings.ReplaceAll(start+entry(digest), "\n", "\r\n"): "",
		"":                                     "has no version",
		"version: 2\nlater: true":              "has version 2",
		"version: 1\npins:\n" + entry(digest):  "pins",
		start + "  - {sha256: " + digest + "}": "entry 1 has no url",
		start + "  - {url: u}":                 "not 64 hexadecimal digits",
		start + entry(digest[1:]):              "not 64 hexadecimal digits",
		start + entry(digest) + entry(strings.Repeat("cd", 32)): "listed twice",
		start + "<<<<<<< HEAD\n" + entry(digest) + "=======\n":  "line ",
	} {
		got, err := Parse([]byte(text))
		if failure == "" && !maps.Equal(got, map[string]string{"u": digest}) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
		if failure != "" && (err == nil || !strings.Contains(err.Error(), failure)) {
			t.Errorf("%q: got %v, want %q", text, err, failure)
		}
	}
}
