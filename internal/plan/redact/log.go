package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// maxLogLine is how many bytes of a masked line are shown.
	maxLogLine = 2000
	// maxKeyLines is more than the longest private key has, so that one without its end does not hide a whole log.
	maxKeyLines = 128
	// minEncoded is the base64 of a 32-byte key, without its padding.
	minEncoded = 43
)

// Log masks a log's lines and cuts those that are too long. Beyond what Text does, it masks what looks like a secret,
// since a log quotes credentials that no spec ever held. It keeps as much of each line as is safe.
func (r *Redactor) Log(lines []string) []string {
	var masked []string
	next := r.LogStream()
	for _, line := range lines {
		masked = append(masked, next(line))
	}
	return masked
}

// LogStream returns a function that does to one line after another of one log what Log does.
func (r *Redactor) LogStream() func(line string) string {
	// A tail may begin with the short last line of a key.
	log := logState{afterEncoded: true, blockIndent: -1}
	return func(line string) string {
		line = strings.TrimRight(line, "\r\n")
		parts := slices.Concat(log.keys(line), log.encoded(line), log.values(line), distantValues(line), shapes(line))
		line = r.mask(line, parts)
		if len(line) > maxLogLine {
			line = strings.ToValidUTF8(line[:maxLogLine], "") + "…"
		}
		return line
	}
}

// logState is what earlier lines say about the next one.
type logState struct {
	// keyLines is how many more lines an open private key may have.
	keyLines int
	// afterEncoded is true if the line before ended in base64.
	afterEncoded bool
	// blockIndent is the indentation of a secret's name whose value is on the lines below, or negative.
	blockIndent int
}

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	keyEdge    = lazily(`-----(BEGIN|END) [A-Z0-9 ]*` + privateKey + `[A-Z ]*-----`)
	encodedRun = lazily(`[A-Za-z0-9+/]+=*`)
	// lastOfKey is a key's last line, alone or behind a logger's prefix.
	lastOfKey = lazily(`(?:^|[:\]] )\s*([A-Za-z0-9+/]+=*)\s*$`)
	// Beside secretWords, these are a JSON web token, and a bootstrap token of Kubernetes or of Talos.
	tokens = lazily(secretWords + `|\beyJ[\w-]+\.[\w-]+\.[\w-]*|\b[a-z0-9]{6}\.[a-z0-9]{16}\b`)
	// secretObject is a Secret that is printed whole.
	secretObject = lazily(secretKind + `|\bSecret\{`)
	secretData   = lazily(`(?i)data\\*"?:`)
	// refusedValue is how the flags of Kubernetes and of K3s quote a value, which is before its name.
	refusedValue = lazily(`invalid (?:argument|value) \\*"(.+?)\\*" for (?:flag )?\\*"?(?:-\w, )?(-[\w-]+)`)
)

// keys finds what stands between the first and the last line of a private key.
func (s *logState) keys(line string) (parts []span) {
	open, from := s.keyLines > 0, 0
	s.keyLines = max(s.keyLines-1, 0)
	for _, edge := range keyEdge().FindAllStringSubmatchIndex(line, -1) {
		begins := line[edge[2]:edge[3]] == "BEGIN"
		if open || !begins {
			parts = append(parts, span{from, edge[0]})
		}
		open, from, s.keyLines = begins, edge[1], 0
		// A line that goes on either holds the whole key, or only speaks of one.
		if begins && strings.TrimSpace(line[from:]) == "" {
			s.keyLines = maxKeyLines
		}
	}
	if open {
		parts = append(parts, span{from, len(line)})
	}
	return parts
}

// encoded finds base64 that is long enough to be a key, or a line of one whose first line the tail has missed.
func (s *logState) encoded(line string) (parts []span) {
	if s.afterEncoded {
		if last := lastOfKey().FindStringSubmatchIndex(line); last != nil {
			if word := line[last[2]:last[3]]; len(word)%4 == 0 && (capitals(word) > 0 || strings.HasSuffix(word, "=")) {
				parts = append(parts, span{last[2], last[3]})
			}
		}
	}
	s.afterEncoded = false
	for _, run := range encodedRun().FindAllStringIndex(line, -1) {
		// Two in five characters of base64 are capitals. Paths, digests and Go's names have far fewer.
		if word := line[run[0]:run[1]]; len(word) >= minEncoded && capitals(word)*6 >= len(word) {
			parts = append(parts, span{run[0], run[1]})
			s.afterEncoded = strings.TrimSpace(line[run[1]:]) == ""
		}
	}
	return parts
}

func capitals(word string) (count int) {
	for _, r := range word {
		if 'A' <= r && r <= 'Z' {
			count++
		}
	}
	return count
}

// shapes finds what its look, or the words around it, show to be a secret.
func shapes(line string) (parts []span) {
	for _, token := range tokens().FindAllStringIndex(line, -1) {
		parts = append(parts, span{token[0], token[1]})
	}
	if data := secretData().FindStringIndex(line); data != nil && secretObject().MatchString(line) {
		parts = append(parts, span{data[1], len(line)})
	}
	if refused := refusedValue().FindStringSubmatch(line); refused != nil && Name(refused[2]) {
		// The reason quotes the value again.
		value, at := refused[1], 0
		for _, before := range strings.SplitAfter(line, `"`+value) {
			if at += len(before); strings.HasSuffix(before, `"`+value) {
				parts = append(parts, span{at - len(value), at})
			}
		}
	}
	return parts
}
