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

var (
	assignment = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`([\w.-]+)["']?[ \t]*[:=]|(?:^|\s)--([\w-]+)[ \t]`)
	})
	secretShape = sync.OnceValue(func() *regexp.Regexp {
		// LS0tLS1CRUdJTi is how base64 spells the start of a PEM block.
		return regexp.MustCompile(
			`PRIVATE KEY|AGE-SECRET-KEY-|LS0tLS1CRUdJTi|\bBearer \S|\bK10[0-9a-f]{64}::|kind"?: *"?Secret\b`)
	})
)

// Likely reports whether text looks as if it held a secret: a private key, or a value
// given to a name that Name accepts. URLs are left to URLs.
func Likely(text string) bool {
	if text = logins(text); strings.Contains(text, "://") {
		text = anyURL().ReplaceAllString(text, " ")
	}
	if secretShape().MatchString(text) {
		return true
	}
	for _, match := range assignment().FindAllStringSubmatchIndex(text, -1) {
		name := strings.Trim(text[match[0]:match[1]], " \t\n\"':=")
		// An image such as example.org/external-secrets:v1 assigns nothing.
		isTag := text[match[1]-1] == ':' && match[0] > 0 && text[match[0]-1] == '/'
		if !isTag && Name(name) {
			return true
		}
	}
	return false
}
