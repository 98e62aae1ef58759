package importer

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// mark is a "# renovate:" comment. Renovate reads lines and not YAML, so marks are found and placed by lines too.
type mark struct {
	at      clusters.Position
	comment string
	// marked is the line that it is about.
	marked versionLine
	// home is the field of the spec that has the version now, if the importer knows it.
	home []string
}

// versionLine is what tells a line with a version from others.
type versionLine struct {
	number int
	key    string
	// word is the version with the text that touches it, such as a whole URL. It is empty if there is no version.
	word string
}

const inWord = `[^\s"',\[\]{}]*`

var (
	markComment  = regexp.MustCompile(`(?i)(?:^|\s+)(#+\s*renovate:.*?)\s*$`)
	anyComment   = regexp.MustCompile(`(?:^|\s)#.*`)
	keyAndValue  = regexp.MustCompile(`^[\s-]*(?:export\s+)?(?:["']?([\w./-]+)["']?\s*(?::(?:\s|$)|=))?(.*)`)
	versionWord  = regexp.MustCompile(inWord + `(?:\d\.\d|:v?\d|\b[0-9a-f]{40})` + inWord + `|^\W*v?\d+\W*$`)
	versionAlone = regexp.MustCompile(`^v?\d[\w.+-]*$`)
)

func readVersionLine(lines []string, i int) versionLine {
	parts := keyAndValue.FindStringSubmatch(anyComment.ReplaceAllString(lines[i], ""))
	return versionLine{i + 1, parts[1], strings.Trim(versionWord.FindString(parts[2]), " \t\"'")}
}

// same reports whether two lines hold one thing's version. A version alone may be anything's, so its key must agree.
func (l versionLine) same(other versionLine) bool {
	if versionAlone.MatchString(l.word) {
		return l.key == other.key && strings.TrimPrefix(l.word, "v") == strings.TrimPrefix(other.word, "v")
	}
	return l.word != "" && l.word == other.word
}

func splitLines(text []byte) []string { return strings.Split(string(yamlnode.Normalize(text)), "\n") }

func findMarks(name string, lines []string) []*mark {
	var marks, waiting []*mark
	for i, line := range lines {
		if found := markComment.FindStringSubmatch(line); found != nil {
			m := &mark{at: clusters.Position{File: name, Line: i + 1}, comment: found[1]}
			marks, waiting = append(marks, m), append(waiting, m)
		}
		if len(waiting) == 0 {
			continue
		}
		if code := strings.TrimSpace(anyComment.ReplaceAllString(line, "")); code != "" && code != "---" {
			for _, m := range waiting {
				m.marked = readVersionLine(lines, i)
			}
			waiting = nil
		}
	}
	return marks
}

// ReadMarks records the "# renovate:" comments of an unencrypted source file. When the draft is written, each is
// put above the line that has its version under the same key or in the same URL or image, or is named in a note.
func (d *Draft) ReadMarks(name string, text []byte) {
	if !slices.ContainsFunc(d.marks, func(m *mark) bool { return m.at.File == name }) {
		d.marks = append(d.marks, findMarks(name, splitLines(text))...)
	}
}

// MoveMarks says that what a source file has under key is now a field of the spec, such as talos.version.
func (d *Draft) MoveMarks(name, key string, field ...string) {
	for _, m := range d.marks {
		if m.at.File == name && m.marked.key == key {
			m.home = field
		}
	}
}

// MoveMarksAt is MoveMarks for one line, where other lines have the same key.
func (d *Draft) MoveMarksAt(at clusters.Position, field ...string) {
	for _, m := range d.marks {
		if m.at.File == at.File && m.marked.number == at.Line {
			m.home = field
		}
	}
}

// placeMarks puts the marks into the folder's files. Those that stood at a version field have the first claim on it.
func (d *Draft) placeMarks(f *folder) {
	marks := slices.Clone(d.marks)
	slices.SortStableFunc(marks, func(a, b *mark) int { return len(b.home) - len(a.home) })
	for _, m := range marks {
		home := m.home
		for _, section := range []string{"talos", "kubernetes"} {
			if home == nil && strings.Contains(d.FollowVersions(m.marked.word), Reference(section+".version")) {
				home = []string{section, "version"}
			}
		}
		switch {
		case home != nil && !f.markField(m, home):
			d.Note("%s: %q is not carried over: its version is now %s, which has another such comment",
				m.at, m.comment, strings.Join(home, "."))
		case home == nil && !f.markVersion(m):
			d.Note("%s: %q is not carried over, so Renovate no longer finds that version", m.at, m.comment)
		}
	}
}

// markField puts a mark above a field of the spec, and takes it from the lines that only refer to that field.
func (f *folder) markField(m *mark, field []string) bool {
	line := func() int {
		documents, _ := yamlnode.Read(f.files[SpecFile].Plain)
		for _, document := range documents {
			if n := yamlnode.Get(document, field...); n != nil {
				return n.Line
			}
		}
		return 0
	}
	for _, name := range f.plainFiles() {
		lines := splitLines(f.files[name].Plain)
		for _, old := range slices.Backward(findMarks(name, lines)) {
			if old.comment != m.comment || old.marked.number == 0 {
				continue
			}
			refers := strings.Contains(lines[old.marked.number-1], Reference(strings.Join(field, ".")))
			if refers || name == SpecFile && old.marked.number == line() {
				f.editLine(name, old.at.Line, func(text string) []string {
					return slices.DeleteFunc([]string{markComment.ReplaceAllString(text, "")}, func(rest string) bool {
						return rest == ""
					})
				})
			}
		}
	}
	return line() > 0 && f.markLine(SpecFile, line(), m.comment)
}

// markVersion puts a mark above each line that has its version, unless it came along with its patch.
func (f *folder) markVersion(m *mark) (placed bool) {
	for _, name := range f.plainFiles() {
		if slices.ContainsFunc(findMarks(name, splitLines(f.files[name].Plain)), func(kept *mark) bool {
			return kept.comment == m.comment && (m.marked.word == "" || kept.marked.same(m.marked))
		}) {
			return true
		}
	}
	for _, name := range f.plainFiles() {
		lines := splitLines(f.files[name].Plain)
		for i, line := range slices.Backward(lines) {
			if strings.Contains(line, m.marked.word) && m.marked.same(readVersionLine(lines, i)) {
				placed = f.markLine(name, i+1, m.comment) || placed
			}
		}
	}
	return placed
}

// markLine puts a comment directly above a line that has no mark.
func (f *folder) markLine(name string, number int, comment string) bool {
	taken := slices.ContainsFunc(findMarks(name, splitLines(f.files[name].Plain)), func(m *mark) bool {
		return m.marked.number == number
	})
	return !taken && f.editLine(name, number, func(text string) []string {
		indent := text[:len(text)-len(strings.TrimLeft(text, " "))]
		return []string{indent + comment, text}
	})
}

// editLine replaces a line of a file, unless that changes a value: inside a block of text, a comment is text.
func (f *folder) editLine(name string, number int, edit func(text string) []string) bool {
	file := *f.files[name]
	lines := splitLines(file.Plain)
	edited := []byte(strings.Join(slices.Replace(lines, number-1, number, edit(lines[number-1])...), "\n"))
	before, errBefore := yamlnode.Read(file.Plain)
	after, errAfter := yamlnode.Read(edited)
	if errBefore != nil || errAfter != nil || !slices.EqualFunc(before, after, yamlnode.Equal) {
		return false
	}
	file.Plain = edited
	f.files[name] = &file
	return true
}

func (f *folder) plainFiles() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.files)), func(name string) bool { return f.files[name].Secret })
}
