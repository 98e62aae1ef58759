package redact

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
)

// minLine is the length from which one line of a longer secret counts as a secret.
const minLine = 16

// formsOf returns the ways in which a secret can appear in a config, a manifest or an error.
func formsOf(value string) []string {
	trimmed := strings.TrimSpace(value)
	// An encrypted switch is no secret, and would hide every other one.
	if trimmed == "" || trimmed == "true" || trimmed == "false" {
		return nil
	}
	forms := []string{trimmed, base64.StdEncoding.EncodeToString([]byte(value))}
	if len(trimmed) < minSubstring {
		return forms
	}
	quoted := strconv.Quote(trimmed)
	asJSON, _ := json.Marshal(trimmed) // A string always encodes.
	forms = append(forms,
		quoted[1:len(quoted)-1],
		string(asJSON[1:len(asJSON)-1]),
		strings.ReplaceAll(trimmed, "'", "''"),
		url.QueryEscape(trimmed),
		url.PathEscape(trimmed),
		url.User(trimmed).String(),
		hex.EncodeToString([]byte(trimmed)),
	)
	forms = append(forms, insideBase64(trimmed)...)
	forms = append(forms, lines(trimmed)...)
	// A Talos bundle holds its keys as base64 of PEM.
	pem, err := base64.StdEncoding.DecodeString(trimmed)
	if err == nil && strings.HasPrefix(string(pem), "-----BEGIN") {
		forms = append(forms, lines(string(pem))...)
	}
	return forms
}

// insideBase64 returns what the value contributes to the base64 of a longer text,
// for each of the three offsets at which it can start.
func insideBase64(value string) []string {
	var forms []string
	for skip := range 3 {
		whole := value[skip:]
		whole = whole[:len(whole)/3*3]
		if len(whole) >= minSubstring {
			forms = append(forms,
				base64.StdEncoding.EncodeToString([]byte(whole)),
				base64.URLEncoding.EncodeToString([]byte(whole)))
		}
	}
	return forms
}

// lines returns the telling lines of a value, which survive when YAML indents it.
func lines(value string) []string {
	var forms []string
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minLine && !strings.HasPrefix(line, "-----") {
			forms = append(forms, line)
		}
	}
	return forms
}
