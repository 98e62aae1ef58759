package report

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// palette maps a style to a terminal's colour. A diff's marks are styles too. It is nil for anything but a terminal.
type palette map[string]string

const (
	bold    = "bold"
	alarm   = "alarm"
	good    = "+"
	bad     = "-"
	caution = "~"
	faint   = " "
)

var terminalColours = palette{good: "32", bad: "31", caution: "33", faint: "2", bold: "1", alarm: "1;31"}

func paletteFor(w io.Writer) palette {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(file.Fd())) {
		return nil
	}
	return terminalColours
}

// paint takes text that has been through Plain.
func (p palette) paint(style, text string) string {
	if p[style] == "" || text == "" {
		return text
	}
	return "\x1b[" + p[style] + "m" + text + "\x1b[0m"
}

// WriteFailures shows failure reports as text, with their titles in colour on a terminal.
func WriteFailures(w io.Writer, failures []plan.Failure) error {
	_, err := io.WriteString(w, paletteFor(w).failures(failures))
	return err
}

func (p palette) failures(failures []plan.Failure) string {
	text := "\n" + FailuresText(failures)
	for _, f := range failures {
		title := oneLine(FailureTitle(f))
		text = strings.Replace(text, "\n"+title+"\n", "\n"+p.paint(alarm, title)+"\n", 1)
	}
	return text[1:]
}
