package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

var (
	// secretStems mark a name wherever they stand in it.
	secretStems = []string{
		"password", "passwd", "passphrase", "secret", "token", "credential",
		"apikey", "accesskey", "privatekey", "authkey",
	}
	// secretEnds mark a name only as its last word.
	secretEnds = []string{"key", "keys", "pass", "pwd", "psk", "auth", "authorization", "cookie", "dsn", "salt", "seed"}
	// harmlessEnds mark a name that refers to a secret, or describes one.
	harmlessEnds = []string{
		"name", "names", "namespace", "ref", "refs", "file", "path", "dir", "enabled",
		"ttl", "duration", "expiration", "seconds", "mode", "type", "policy",
	}
	harmlessKeys = []string{"publickey", "publickeys", "topologykey", "labelkeys", "hostkey"}
)

// Name reports whether a field, flag or variable of this name is likely to hold a secret.
func Name(name string) bool {
	parts := words(name)
	if len(parts) == 0 {
		return false
	}
	joined, last := strings.Join(parts, ""), parts[len(parts)-1]
	harmlessKey := slices.ContainsFunc(harmlessKeys, func(key string) bool { return strings.HasSuffix(joined, key) })
	if harmlessKey || slices.Contains(harmlessEnds, last) {
		return false
	}
	return slices.Contains(secretEnds, last) ||
		slices.ContainsFunc(secretStems, func(stem string) bool { return strings.Contains(joined, stem) })
}

// words splits camelCase, kebab-case and SNAKE_CASE alike.
func words(name string) []string {
	var spaced strings.Builder
	var previous rune
	for _, r := range name {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) })
}

const (
	// secretWords are secrets by their look. LS0tLS1CRUdJTi is how base64 spells the start of a PEM block.
	secretWords = `AGE-SECRET-KEY-\w*|LS0tLS1CRUdJTi[\w+/=-]*|\bBearer \S[^\s"]*|\bK10[0-9a-f]{64}::[^\s"]*`
	privateKey  = `PRIVATE KEY`
	secretKind  = `kind\\*"?: *\\*"?Secret\b`
)

var (
	assignment = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`([\w.-]+)(?:\\*["'])?[ \t]*[:=]|\B--([\w-]+)(?:[ \t]|\\*",)`)
	})
	secretShape = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(privateKey + `|` + secretWords + `|` + secretKind)
	})
)

// Likely reports whether text looks as if it held a secret: a private key, or a value
// given to a name that Name accepts. URLs are left to URLs.
func Likely(text string) bool {
	if text = logins(text); strings.Contains(text, "://") {
		text = anyURL().ReplaceAllString(text, " ")
	}
	return secretShape().MatchString(text) || len(secretNames(text)) > 0
}

// span is a part of a text.
type span struct{ start, end int }

// secretNames finds each name that Name accepts and that is given a value. A span ends after the colon, the equals
// sign or what else leads to the value.
func secretNames(text string) (found []span) {
	for _, match := range assignment().FindAllStringIndex(text, -1) {
		start, end := match[0], match[1]
		// An image such as example.org/external-secrets:v1 assigns nothing.
		isTag := text[end-1] == ':' && start > 0 && text[start-1] == '/'
		if !isTag && Name(text[start:end]) {
			found = append(found, span{start, end})
		}
	}
	return found
}
