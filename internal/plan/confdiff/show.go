package confdiff

import (
	"strconv"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// maxInline is the length up to which a mapping or a list is shown on one line.
const maxInline = 100

// show returns a value as a person reads it, with the secrets inside it masked.
func (d *differ) show(t *tree) string {
	switch {
	case t == nil:
		return ""
	case t.is(text) && t.value != "":
		return redact.URLs(t.value)
	}
	if line := d.inline(t, false); len(line) <= maxInline {
		return line
	}
	return strings.Join(d.block(t), "\n")
}

// inline returns a value in YAML's flow style.
func (d *differ) inline(t *tree, quote bool) string {
	var parts []string
	switch {
	case d.sensitive(t):
		return redact.Mask
	case t.is(mapping):
		for _, key := range keysOf(t) {
			parts = append(parts, d.redactor.Text(key)+": "+d.inline(t.fields[key], false))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case t.is(list):
		for _, item := range t.items {
			parts = append(parts, d.inline(item, false))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case t.is(text) && (quote || t.value == "" || strings.ContainsAny(t.value, "\n,")):
		return strconv.Quote(redact.URLs(t.value))
	}
	return redact.URLs(t.value)
}

// block returns a value in YAML's block style, as lines.
func (d *differ) block(t *tree) []string {
	if line := d.inline(t, false); len(line) <= maxInline/2 || t.is(literal) {
		return []string{line}
	}
	if t.is(text) {
		return strings.Split(strings.TrimSuffix(redact.URLs(t.value), "\n"), "\n")
	}
	var lines []string
	for _, item := range t.items {
		marker := "- "
		for _, line := range d.block(item) {
			lines, marker = append(lines, marker+line), "  "
		}
	}
	for _, key := range keysOf(t) {
		value, label := t.fields[key], d.redactor.Text(key)+":"
		inner := d.block(value)
		if len(inner) == 1 && (value.is(text) || inner[0] == d.inline(value, false)) {
			lines = append(lines, label+" "+inner[0])
			continue
		}
		lines = append(lines, label)
		for _, line := range inner {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}
