// Package mirror applies a spec's mirrors to a URL. It touches no file and no network.
package mirror

import "strings"

// URLs returns the places to ask for a URL, in order: its mirrors, or else the URL itself.
// A key is a URL prefix or a bare host, and the longest match wins.
func URLs(mirrors map[string][]string, url string) []string {
	scheme, _, _ := strings.Cut(url, "://")
	var bestKey, bestPrefix string
	for key, replacements := range mirrors {
		prefix := strings.TrimSuffix(key, "/")
		if !strings.Contains(key, "://") {
			prefix = scheme + "://" + prefix
		}
		matches := url == prefix || strings.HasPrefix(url, prefix+"/")
		// Of a host and the same host with a scheme, the second is meant for downloads.
		closer := len(prefix) > len(bestPrefix) || (prefix == bestPrefix && len(key) > len(bestKey))
		if matches && closer && len(replacements) > 0 {
			bestKey, bestPrefix = key, prefix
		}
	}
	if bestKey == "" {
		return []string{url}
	}
	var urls []string
	for _, replacement := range mirrors[bestKey] {
		if !strings.Contains(replacement, "://") {
			replacement = "https://" + replacement
		}
		urls = append(urls, strings.TrimSuffix(replacement, "/")+url[len(bestPrefix):])
	}
	return urls
}
