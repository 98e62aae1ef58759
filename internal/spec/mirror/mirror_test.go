package mirror

import (
	"strings"
	"testing"
)

func TestURLs(t *testing.T) {
	mirrors := map[string][]string{
		"host.test":                  {"first.test/cache/", "http://second.test"},
		"https://host.test/org/":     {"https://org.test"},
		"https://host.test/org/none": {},
		"both.test":                  {"registry.test"},
		"https://both.test":          {"downloads.test"},
	}
	for url, want := range map[string]string{
		"https://host.test/a?b=c":       "https://first.test/cache/a?b=c http://second.test/a?b=c",
		"http://host.test":              "https://first.test/cache http://second.test",
		"https://host.test/org/a%2Bb":   "https://org.test/a%2Bb",
		"https://host.test/org/none/a":  "https://org.test/none/a",
		"https://host.test/organ":       "https://first.test/cache/organ http://second.test/organ",
		"https://both.test/a":           "https://downloads.test/a",
		"http://both.test/a":            "https://registry.test/a",
		"https://host.test.other.test/": "https://host.test.other.test/",
		"https://host.test:8443/a":      "https://host.test:8443/a",
	} {
		if got := strings.Join(URLs(mirrors, url), " "); got != want {
			t.Errorf("%s: got %s", url, got)
		}
	}
}
