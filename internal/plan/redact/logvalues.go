package redact

import (
	"regexp"
	"slices"
	"strings"
)

// reasons are how a sentence goes on after "cannot get the token:" or "--token". No credential is one of them.
var reasons = strings.Fields(`400 401 403 404 429 500 502 503 and asn1 bad can cannot connection context could data dial
	does eof error expired failed flag forbidden get has illegal invalid is missing must no not open or permission post
	read requires rpc secrets server stat the timed timeout tls token unable unauthorized unexpected unknown was x509`)

// leads match a name, and all that stands between it and its value, where that is more than a sign.
var leads = []func() *regexp.Regexp{
	// A container's variable, in JSON.
	lazily(`"name\\*": ?\\*"([\w.-]+)\\*", ?\\*"value\\*":`),
	// A field that Kubernetes refuses.
	lazily(`(\w+): (?:Invalid|Unsupported|Duplicate) value:`),
	// A flag of Go's own kind, and a key in a kubeconfig.
	lazily(`(?:^|\s)-(\w[\w-]+) `), lazily(`\b(key)-data:`),
}

var (
	// variable is how a kubelet prints those of a container that it cannot start.
	variable = lazily(`\bName:([\w.-]+),Value:(.*?),ValueFrom:`)
	// quotedSecret leaves out "secret" and "key", after which a log quotes only a name.
	quotedSecret = lazily(`(?i)\b(?:token|password|passphrase) \\*"([^\s"\\]+)\\*"`)
)

// distantValues finds the values that do not follow their names at once.
func distantValues(line string) (parts []span) {
	for _, lead := range leads {
		for _, match := range lead().FindAllStringSubmatchIndex(line, -1) {
			done := len(parts) > 0 && parts[len(parts)-1].start <= match[1] && match[1] < parts[len(parts)-1].end
			if !done && Name(line[match[2]:match[3]]) {
				parts = append(parts, valueAfter(line, span{match[0], match[1]}))
			}
		}
	}
	for _, match := range variable().FindAllStringSubmatchIndex(line, -1) {
		if Name(line[match[2]:match[3]]) {
			parts = append(parts, span{match[4], match[5]})
		}
	}
	for _, match := range quotedSecret().FindAllStringSubmatchIndex(line, -1) {
		parts = append(parts, span{match[2], match[3]})
	}
	return parts
}

// values finds what is given to a name that Name accepts.
func (s *logState) values(line string) (parts []span) {
	indent := len(line) - len(strings.TrimLeft(line, " \t"))
	if s.blockIndent >= 0 && (indent > s.blockIndent || indent == len(line)) {
		return []span{{indent, len(line)}}
	}
	s.blockIndent = -1
	done := 0
	for _, name := range secretNames(line) {
		if name.end <= done {
			continue
		}
		value := valueAfter(line, name)
		if line[name.end-1] == ':' && strings.Trim(line[:name.start], " \t-") == "" {
			// The line is YAML, whose values hold spaces, or go on below.
			if value.end = len(line); strings.Trim(line[name.end:], " \t|>+-") == "" {
				s.blockIndent = indent
				break
			}
			value.start = len(line) - len(strings.TrimLeft(line[name.end:], " \t"))
		}
		parts, done = append(parts, value), value.end
	}
	return parts
}

// valueAfter finds the value that follows a name. It is empty if what follows cannot be a secret.
func valueAfter(line string, name span) span {
	rest := strings.TrimLeft(line[name.end:], " \t")
	start := len(line) - len(rest)
	// A text that is quoted within another has backslashes before its quotes.
	switch bare := strings.TrimLeft(rest, `\`); {
	case bare == "":
		return span{start, start}
	case bare[0] == '"' || bare[0] == '\'':
		quote := rest[:len(rest)-len(bare)+1]
		return span{start + len(quote), start + len(quote) + untilQuote(bare[1:], quote)}
	case rest[0] == '[' || rest[0] == '{' || strings.HasPrefix(rest, "map["):
		return span{start, start + untilClosed(rest)}
	}
	word := firstWord(rest)
	plain := strings.ToLower(strings.TrimRight(word, `:,."}`))
	isFlag := line[name.end-1] == ' '
	inSentence := isFlag || start > name.end
	isHeader := strings.HasSuffix(strings.ToLower(line[name.start:name.end]), "authorization:")
	switch {
	case (plain == "basic" || plain == "bearer" || plain == "token" && isHeader) && len(word) < len(rest):
		word = rest[:len(word)+1] + firstWord(rest[len(word)+1:])
	case plain == "true" || plain == "false", isFlag && strings.HasPrefix(word, "--"),
		inSentence && slices.Contains(reasons, plain):
		return span{start, start}
	}
	return span{start, start + len(strings.TrimSuffix(word, `"`))}
}

func firstWord(text string) string {
	if end := strings.IndexAny(text, " \t"); end >= 0 {
		return text[:end]
	}
	return text
}

// untilQuote returns the length of text up to the first quote that is not escaped.
func untilQuote(text, quote string) int {
	for at := range len(text) {
		if strings.HasPrefix(text[at:], quote) && (at == 0 || text[at-1] != '\\') {
			return at
		}
	}
	return len(text)
}

// untilClosed returns the length of text up to and with the bracket that closes its first.
func untilClosed(text string) int {
	depth, quoted := 0, false
	for at := range len(text) {
		switch c := text[at]; {
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			if depth--; depth == 0 {
				return at + 1
			}
		}
	}
	return len(text)
}
