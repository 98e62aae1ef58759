package report

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// textTable is indented, and has no final newline. Without rows it is empty.
func textTable(columns []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  "+strings.ToUpper(strings.Join(columns, "\t")))
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(cell)
		}
		fmt.Fprintln(table, "  "+strings.Join(cells, "\t"))
	}
	_ = table.Flush() // It writes to memory.
	return strings.TrimSuffix(out.String(), "\n")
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
