package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Options shapes a Markdown report.
type Options struct {
	// Limit is the most bytes that the report may take, or 0 for no limit.
	Limit int
	// Footer makes the report a pull request's comment. It is Markdown that replaces the lines about the commit and
	// the plan ID, and is never cut.
	Footer string
	// Base is the commit that plans without an ID are compared with.
	Base string

	command     Command
	changesOnly bool
}

// foldAbove is the length from which a diff is folded away, so that the steps stay in sight.
const foldAbove = 40

// detail is how much of each cluster a report shows.
type detail struct {
	// valueLines caps one value, diffLines the whole diff, items each list, and width each line.
	valueLines, diffLines, items, width int
}

const all = math.MaxInt

// details are tried in turn until the report fits.
var details = []detail{
	{0, all, all, all},
	{20, 2000, 200, 1000},
	{10, 500, 100, 500},
	{5, 150, 50, 300},
	{3, 40, 20, 300},
	{1, 10, 10, 200},
	{1, 0, 10, 200},
	{1, 0, 3, 200},
	{1, 0, 0, 200},
}

const shortened = "_Shortened to fit._"

// howToSeeAll sends the reader to a terminal, since the same command in a comment is shortened too.
func howToSeeAll(plans []*plan.Plan, base string) string {
	const most = 5
	words := []string{"gitopsctl", "plan"}
	if base != "" && !slices.ContainsFunc(plans, func(p *plan.Plan) bool { return p.ID != "" }) {
		words = []string{"gitopsctl", "diff", "--base", ShortCommit(base)}
	}
	if len(plans) <= most {
		for _, p := range plans {
			words = append(words, p.Name)
		}
	}
	return "To see everything, check this commit out and run " + Code(strings.Join(words, " ")) + " at a terminal."
}

// Markdown returns plans as a pull request comment: the verdict, what is lost or removed, what
// changes, and in which order. To meet a limit it cuts detail before summary, and says so.
func Markdown(plans []*plan.Plan, opts Options) string {
	heading := "### " + sentence(Verdict(plans))
	if len(plans) == 1 {
		heading = "### " + Escape(plans[0].Name) + ": " + Verdict(plans)
	}
	if opts.Footer != "" {
		opts.command = InComment
	}
	ifCut := shortened + " " + howToSeeAll(plans, opts.Base)
	return fit(ifCut, heading, opts.Footer, opts.Limit, len(plans), func(i int, d detail) []string {
		p := plans[i]
		var blocks []string
		if len(plans) > 1 {
			blocks = append(blocks, "#### "+Escape(p.Name)+": "+Verdict(plans[i:i+1]))
		}
		blocks = append(blocks, planBlocks(p, d, opts)...)
		if opts.Footer == "" && !opts.changesOnly {
			blocks = append(blocks, opts.command.howToApply(p))
		}
		return blocks
	})
}

// fit returns the most detailed document that is within the limit. Sections go last of all.
// ifCut is the note for a document that had to be cut.
func fit(ifCut, heading, footer string, limit, sections int, section func(i int, d detail) []string) string {
	var parts []string
	document := func(shown int, note string) string {
		ending := []string{note, strings.TrimRight(footer, "\n")}
		return paragraphs(slices.Concat([]string{heading}, parts[:shown], ending)) + "\n"
	}
	note := ""
	for _, d := range details {
		parts = parts[:0]
		for i := range sections {
			parts = append(parts, paragraphs(section(i, d)))
		}
		if text := document(sections, note); limit <= 0 || len(text) <= limit {
			return text
		}
		note = ifCut
	}
	shown := sections
	for shown > 0 && len(document(shown, note)) > limit {
		shown--
		note = fmt.Sprintf("%s not shown. %s", counted(sections-shown, "cluster is", "clusters are"), ifCut)
	}
	return document(shown, note)
}

func paragraphs(blocks []string) string {
	return strings.Join(slices.DeleteFunc(blocks, func(block string) bool { return block == "" }), "\n\n")
}

func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func planBlocks(p *plan.Plan, d detail, opts Options) []string {
	// Whatever else has to go, a reader must see that something is lost.
	always := d
	always.items = max(d.items, 1)
	blocks := []string{always.list("Losses, which a revert cannot give back", "- ", Losses(p))}
	blockers := opts.command.Blockers(p)
	for _, b := range blockers[:min(len(blockers), d.items)] {
		blocks = append(blocks, blockerBlock(b, d))
	}
	if hidden := len(blockers) - d.items; hidden > 0 && d.items > 0 {
		blocks = append(blocks, "… and "+counted(hidden, "more blocker", "more blockers"))
	}
	blocks = append(blocks, d.list("Removes", "- ", Removals(p)), diffBlock(p, d))
	if opts.changesOnly {
		blocks = append(blocks, d.list("Actions", "- ", Order(unexplained(p), false)))
	} else {
		blocks = append(blocks, d.list("Steps", "1. ", Order(p, false)))
	}
	return append(blocks, d.list("Warnings", "- ", p.Warnings), d.list("Notes", "- ", Notices(p)))
}

func blockerBlock(b *SharedBlocker, d detail) string {
	text := "**Blocked** (" + Escape(b.Subject()) + "):"
	if !strings.Contains(b.Message, "\n") {
		text += " " + Escape(d.clip(b.Message))
	} else {
		text += "\n" + d.block(b.Message)
	}
	for _, advice := range b.Advice() {
		text += "\n" + d.advice(advice)
	}
	return "> " + strings.ReplaceAll(text, "\n", "\n> ")
}

// Markdown returns the advice as one line of bounded length.
func (a Advice) Markdown() string { return detail{width: 400}.advice(a) }

func (d detail) advice(a Advice) string {
	if a.Typed {
		return a.Title() + ": " + Code(d.clip(a.Text))
	}
	return a.Title() + ": " + Escape(d.clip(a.Text))
}

// block fences a message of several lines.
func (d detail) block(message string) string {
	lines := strings.Split(message, "\n")
	for i := range lines {
		lines[i] = d.clip(lines[i])
	}
	if len(lines) > d.items {
		lines = append(lines[:d.items], "…")
	}
	return Block(strings.Join(lines, "\n"))
}

// list shows a single item on the line of its title.
func (d detail) list(title, marker string, items []string) string {
	if len(items) == 0 || d.items == 0 {
		return ""
	}
	if len(items) == 1 {
		return "**" + title + ":** " + Escape(d.clip(items[0]))
	}
	text := "**" + title + "**"
	for i, item := range items[:min(len(items), d.items)] {
		if marker != "- " {
			marker = fmt.Sprintf("%d. ", i+1)
		}
		text += "\n" + marker + Escape(d.clip(item))
	}
	if hidden := len(items) - d.items; hidden > 0 {
		text += fmt.Sprintf("\n%s… and %d more", marker, hidden)
	}
	return text
}

func (d detail) clip(text string) string {
	if len(text) <= d.width {
		return text
	}
	return strings.ToValidUTF8(text[:d.width], "") + "…"
}

func diffBlock(p *plan.Plan, d detail) string {
	if d.diffLines == 0 {
		return ""
	}
	var lines []string
	for _, group := range Groups(p, Layout{ValueLines: d.valueLines, Narrow: true}) {
		lines = append(lines, "@@ "+d.clip(group.Title)+" @@")
		for _, line := range group.Lines {
			// Forges colour "!", which is how a context diff marks a change.
			lines = append(lines, strings.ReplaceAll(line.Mark, "~", "!")+" "+d.clip(line.Text))
		}
	}
	total := len(lines)
	if total == 0 {
		return ""
	}
	if total > d.diffLines {
		lines = append(lines[:d.diffLines], fmt.Sprintf("  (%d more lines)", total-d.diffLines))
	}
	block := fenced("diff", strings.Join(lines, "\n"))
	if len(lines) > foldAbove {
		return fmt.Sprintf("<details><summary>Changes (%d lines)</summary>\n\n%s\n\n</details>", total, block)
	}
	return block
}

func (c Command) howToApply(p *plan.Plan) string {
	if p.ID == "" || len(p.Steps) == 0 {
		return ""
	}
	text := "Plan " + Code(p.ID)
	if p.Revision != "" {
		text += " of commit " + Code(ShortCommit(p.Revision))
	}
	if len(p.Blockers) > 0 {
		return text + "."
	}
	return text + ". To apply exactly this: " + Code(c.line(p.Name, "--plan", p.ID))
}
