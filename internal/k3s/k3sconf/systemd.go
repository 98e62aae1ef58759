package k3sconf

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// FormatEnv writes variables as an EnvironmentFile, in which systemd expands nothing.
func FormatEnv(env map[string]string) []byte {
	text := []byte(Header)
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text = fmt.Appendf(text, "%s=\"%s\"\n", name, escape.Replace(env[name]))
	}
	return text
}

// ParseEnv reads an EnvironmentFile.
func ParseEnv(file []byte) map[string]string {
	env := map[string]string{}
	for _, entry := range assignments(file) {
		env[entry.name] = strings.Join(words(entry.value), " ")
	}
	return env
}

// Service is what a unit and its drop-ins run.
type Service struct {
	// Command is the binary and its arguments.
	Command []string
	Env     map[string]string
}

// ParseService reads a unit, followed by its drop-ins.
func ParseService(files ...[]byte) Service {
	service := Service{Env: map[string]string{}}
	for _, file := range files {
		for _, entry := range assignments(file) {
			switch entry.name {
			case "ExecStart":
				service.Command = words(entry.value)
			case "Environment":
				for _, word := range words(entry.value) {
					name, value, _ := strings.Cut(word, "=")
					service.Env[name] = value
				}
			}
		}
	}
	return service
}

type assignment struct{ name, value string }

func assignments(file []byte) []assignment {
	var list []assignment
	pending := ""
	for line := range strings.Lines(string(file) + "\n\n") {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		if start, continues := strings.CutSuffix(line, `\`); continues {
			pending += start + " "
			continue
		}
		if name, value, found := strings.Cut(pending+line, "="); found {
			list = append(list, assignment{strings.TrimSpace(name), value})
		}
		pending = ""
	}
	return list
}

// words splits at spaces, honouring quotes and backslashes.
func words(text string) []string {
	var list []string
	var word strings.Builder
	var quote rune
	open, escaped := false, false
	for _, char := range text {
		switch {
		case escaped:
			word.WriteRune(char)
			escaped = false
		case char == '\\' && quote != '\'':
			open, escaped = true, true
		case char == quote:
			quote = 0
		case quote == 0 && (char == '"' || char == '\''):
			open, quote = true, char
		case quote == 0 && (char == ' ' || char == '\t'):
			if open {
				list = append(list, word.String())
			}
			word.Reset()
			open = false
		default:
			word.WriteRune(char)
			open = true
		}
	}
	if open {
		list = append(list, word.String())
	}
	return list
}
