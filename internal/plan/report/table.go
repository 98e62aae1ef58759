package report

import (
	"strings"
	"unicode/utf8"
)

// textTable is indented, and has no final newline. Without rows it is empty.
func textTable(columns []string, rows [][]string) string {
	return paintedTable(columns, rows, func(_, _ int, cell string) string { return cell })
}

// paintedTable pads its cells itself, since a tabwriter would count a colour as width.
func paintedTable(columns []string, rows [][]string, paint func(row, column int, cell string) string) string {
	if len(rows) == 0 {
		return ""
	}
	rows = append([][]string{columns}, rows...)
	widths := make([]int, len(columns))
	for _, cells := range rows {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(oneLine(cell)))
		}
	}
	lines := make([]string, len(rows))
	for row, cells := range rows {
		for i, cell := range cells {
			cell = oneLine(cell)
			padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell))
			if row == 0 {
				cell = strings.ToUpper(cell)
			} else {
				cell = paint(row-1, i, cell)
			}
			lines[row] += "  " + cell + padding
		}
		lines[row] = strings.TrimRight(lines[row], " ")
	}
	return strings.Join(lines, "\n")
}

// markdownTable has no final newline. Without rows it is empty.
func markdownTable(columns []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	lines := []string{"| " + strings.Join(columns, " | ") + " |", strings.Repeat("|---", len(columns)) + "|"}
	for _, cells := range rows {
		line := "|"
		for _, cell := range cells {
			// A table's bars count even inside code.
			line += " " + Escape(strings.ReplaceAll(cell, "|", "¦")) + " |"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
