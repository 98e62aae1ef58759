package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// statusTable has a column for certificates only where nodes have any that expire.
func statusTable(p *plan.Plan) (columns []string, rows [][]string) {
	expiring := slices.ContainsFunc(p.Nodes, func(n plan.Node) bool { return !n.CertificateExpiry.IsZero() })
	columns = []string{"Node", "Role", "Address", "Version", "Kubernetes"}
	if expiring {
		columns = append(columns, "Certificates")
	}
	for _, n := range p.Nodes {
		row := []string{n.Name, n.Role, n.Address, cmp.Or(n.Version, "-"), cmp.Or(n.KubernetesVersion, "-")}
		if !n.CertificateExpiry.IsZero() {
			row = append(row, "until "+n.CertificateExpiry.UTC().Format(time.DateOnly))
		} else if expiring {
			row = append(row, "-")
		}
		rows = append(rows, append(row, NodeSync(n).String(), NodeHealth(n)))
	}
	return append(columns, "Config", "Health"), rows
}

// Sync is how a node compares with its spec.
type Sync int

// The ways in which a node can compare.
const (
	NodeUnknown Sync = iota
	NodeInSync
	NodeOutOfSync
	NodeDrifted
	NodePaused
	NodeAbsent
)

func (s Sync) String() string {
	return [...]string{
		NodeUnknown: "unknown", NodeInSync: "in sync", NodeOutOfSync: "out of sync",
		NodeDrifted: "drifted", NodePaused: "paused", NodeAbsent: "absent",
	}[s]
}

// NodeSync compares a node with its spec.
func NodeSync(n plan.Node) Sync {
	switch {
	case n.State == "paused":
		return NodePaused
	case n.State == "absent":
		return NodeAbsent
	case n.InSync:
		return NodeInSync
	case !n.Reachable:
		return NodeUnknown
	case n.Drift:
		return NodeDrifted
	default:
		return NodeOutOfSync
	}
}

// NodeHealth says how a node is, and why.
func NodeHealth(n plan.Node) string {
	health := "unhealthy"
	switch {
	case !n.Reachable:
		health = "unreachable"
	case n.Healthy:
		return "healthy"
	}
	if n.Problem == "" || strings.HasPrefix(n.Problem, health) {
		return cmp.Or(n.Problem, health)
	}
	return health + ": " + n.Problem
}

func statusVerdict(p *plan.Plan) string {
	verdict := "in sync"
	if !p.InSync() {
		if verdict = "out of sync"; nothingKnown(p) {
			verdict = "unknown"
		}
		if len(p.Steps)+len(p.Blockers) > 0 {
			verdict += " (" + Verdict([]*plan.Plan{p}) + ")"
		}
	}
	if p.AppliedRevision != "" {
		verdict += ", last applied " + ShortCommit(p.AppliedRevision)
	}
	return p.Name + ": " + verdict
}

func statusNotes(p *plan.Plan) []string {
	notes := prefixed("Would lose ", Losses(p))
	for _, b := range Blockers(p) {
		said := b.Message
		inTable := func(n plan.Node) bool {
			return n.Problem != "" && slices.Contains(b.targets, n.Name) && strings.Contains(b.Message, n.Problem)
		}
		if b.Hint != "" && slices.ContainsFunc(p.Nodes, inTable) {
			said = b.Hint
		}
		notes = append(notes, "Blocked ("+b.Subject()+"): "+said)
	}
	return append(append(notes, Notices(p)...), prefixed("Warning: ", p.Warnings)...)
}

func statusText(plans []*plan.Plan, colours palette) string {
	texts := make([]string, len(plans))
	for i, p := range plans {
		var out strings.Builder
		fmt.Fprintln(&out, colours.paint(bold, oneLine(statusVerdict(p))))
		if len(p.Nodes) > 0 {
			fmt.Fprintln(&out, nodesText(p, colours))
		}
		for _, note := range statusNotes(p) {
			fmt.Fprintln(&out, "  "+colours.paint(caution, oneLine(note)))
		}
		texts[i] = out.String()
	}
	return strings.Join(texts, "\n")
}

func nodesText(p *plan.Plan, colours palette) string {
	columns, rows := statusTable(p)
	return paintedTable(columns, rows, func(row, column int, cell string) string {
		config, health := nodeStyles(p.Nodes[row])
		return colours.paint(map[string]string{"Config": config, "Health": health}[columns[column]], cell)
	})
}

func nodeStyles(n plan.Node) (config, health string) {
	switch sync := NodeSync(n); sync {
	case NodePaused, NodeAbsent:
		return faint, faint
	case NodeInSync:
		config = good
	default:
		config = caution
	}
	if n.Reachable && n.Healthy {
		return config, good
	}
	return config, bad
}

func statusMarkdown(plans []*plan.Plan) string {
	var blocks []string
	for _, p := range plans {
		blocks = append(blocks, "### "+Escape(statusVerdict(p)))
		if table := markdownTable(statusTable(p)); table != "" {
			blocks = append(blocks, table)
		}
		blocks = append(blocks, details[0].list("Notes", "- ", statusNotes(p)))
	}
	return paragraphs(blocks) + "\n"
}
