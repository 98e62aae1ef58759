package report

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Plain spells out the characters that could drive a terminal, or hide or reorder text.
// It keeps newlines and tabs.
func Plain(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// oneLine is Plain, with all white space turned into single spaces.
func oneLine(text string) string { return Plain(strings.Join(strings.Fields(text), " ")) }

// fence returns a run of backticks that text does not contain, of at least the given length.
func fence(text string, length int) string {
	run := 0
	for _, r := range text {
		if r != '`' {
			run = 0
			continue
		}
		run++
		length = max(length, run+1)
	}
	return strings.Repeat("`", length)
}

// Code returns text as a Markdown code span, on one line.
func Code(text string) string {
	text = oneLine(text)
	if text == "" || strings.Contains(text, "`") {
		text = " " + text + " "
	}
	return fence(text, 1) + text + fence(text, 1)
}

// Block returns text as a fenced Markdown block, without a final newline.
func Block(text string) string { return fenced("text", text) }

func fenced(language, text string) string {
	text = "\n" + Plain(strings.TrimRight(strings.ReplaceAll(text, "\r\n", "\n"), "\n"))
	// GitLab runs a line that starts with a slash as a command.
	text = strings.ReplaceAll(text, "\n/", "\n /")
	return fence(text, 3) + language + text + "\n" + fence(text, 3)
}

var (
	punctuated   = regexp.MustCompile(`^([("']*)(.*?)([)"',.;:?]*)$`)
	harmlessWord = regexp.MustCompile(`^[\pL\pN→…][\pL\pN.,'=+-]*$`)
	linkedWord   = regexp.MustCompile(`(?i)www\.|gh-\d`)
)

// Escape returns text as one line of Markdown prose. A forge finds mentions and references
// even behind a backslash, so each word that could mean something becomes code.
func Escape(text string) string {
	words := strings.Fields(oneLine(text))
	for i, word := range words {
		parts := punctuated.FindStringSubmatch(word)
		if core := parts[2]; core != "" && (!harmlessWord.MatchString(core) || linkedWord.MatchString(core)) {
			words[i] = parts[1] + Code(core) + parts[3]
		}
	}
	return strings.Join(words, " ")
}
