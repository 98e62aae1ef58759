// Package lockfile reads and writes gitopsctl.lock, which pins each remote input by its SHA-256.
// It works on text, and touches no file.
package lockfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Name is the file's name, beside a cluster's spec.
const Name = "gitopsctl.lock"

const (
	formatVersion = 1
	header        = "# Written by \"gitopsctl lock\". Commit this file.\n"
)

var digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

type document struct {
	Version int     `yaml:"version"`
	Files   []entry `yaml:"files"`
}

type entry struct {
	URL    string `yaml:"url"`
	SHA256 string `yaml:"sha256"`
}

// Parse returns the digest of each URL.
func Parse(data []byte) (map[string]string, error) {
	var doc document
	// A misspelt key must not quietly unlock a URL, but a later version may have keys of its own.
	_, err := yamlnode.Decode(data, &doc)
	switch {
	case doc.Version != 0 && doc.Version != formatVersion:
		const message = "the lock file has version %d, and this gitopsctl reads version %d"
		return nil, fmt.Errorf(message, doc.Version, formatVersion)
	case err != nil:
		return nil, err
	case doc.Version == 0:
		return nil, errors.New("not a lock file: it has no version")
	}
	digests := make(map[string]string, len(doc.Files))
	for i, file := range doc.Files {
		digest := strings.ToLower(file.SHA256)
		switch known, twice := digests[file.URL]; {
		case file.URL == "":
			return nil, fmt.Errorf("entry %d has no url", i+1)
		case !digestPattern.MatchString(digest):
			return nil, fmt.Errorf("the sha256 of %s is not 64 hexadecimal digits", file.URL)
		case twice && known != digest:
			return nil, fmt.Errorf("%s is listed twice, with different digests", file.URL)
		}
		digests[file.URL] = digest
	}
	return digests, nil
}

// Format writes the digests in the order of their URLs.
func Format(digests map[string]string) ([]byte, error) {
	doc := document{Version: formatVersion}
	for _, url := range slices.Sorted(maps.Keys(digests)) {
		doc.Files = append(doc.Files, entry{URL: url, SHA256: digests[url]})
	}
	text := bytes.NewBufferString(header)
	encoder := yaml.NewEncoder(text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(doc), encoder.Close()); err != nil {
		return nil, err
	}
	return text.Bytes(), nil
}
