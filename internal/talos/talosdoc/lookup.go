package talosdoc

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
)

// Rows is the table, in its order. It must not be changed.
var Rows = func() []*Row {
	all := slices.Concat(table, newKindsTable)
	rows := make([]*Row, len(all))
	for i := range all {
		rows[i] = &all[i]
		rows[i].kind, rows[i].keys = rows[i].Path.Split()
		if len(rows[i].keys) == 0 && newkinds.Types[rows[i].kind] != nil {
			rows[i].Since = newkinds.Since
		}
	}
	return rows
}()

var rowsByKind = func() map[string][]*Row {
	byKind := map[string][]*Row{}
	for _, row := range Rows {
		byKind[row.kind] = append(byKind[row.kind], row)
	}
	for _, rows := range byKind {
		slices.SortStableFunc(rows, func(a, b *Row) int { return len(a.keys) - len(b.keys) })
	}
	return byKind
}()

// RowsOf returns the rows of a kind and of its fields, the shorter paths first.
func RowsOf(kind string) []*Row { return rowsByKind[kind] }

// RulesAt returns what a change does at a place in a document. keys are the config's own, with Any for a list's item.
func RulesAt(kind string, keys ...string) Rules {
	rules := Rules{Effect: Live}
	switch {
	case kind == Main:
		rules.Effect = Reboot
	case rowsByKind[kind] == nil:
		for word, guess := range guesses {
			if strings.Contains(kind, word) {
				rules.refine(guess)
			}
		}
	}
	for _, row := range rowsByKind[kind] {
		if len(row.keys) <= len(keys) && matches(row.keys, keys[:len(row.keys)]) {
			rules.refine(row.Rules)
		}
	}
	return rules
}

func (r *Rules) refine(by Rules) {
	r.Effect = cmp.Or(by.Effect, r.Effect)
	r.BeforeUpgrade = r.BeforeUpgrade || by.BeforeUpgrade
	r.WithUpgrade, r.OnceOpen = r.WithUpgrade || by.WithUpgrade, r.OnceOpen || by.OnceOpen
	r.NewAtOnce, r.IdleWhenOff = r.NewAtOnce || by.NewAtOnce, r.IdleWhenOff || by.IdleWhenOff
	r.LiveSince = cmp.Or(by.LiveSince, r.LiveSince)
	if by.Note != "" {
		r.Note, r.AddsAtOnce = by.Note, by.AddsAtOnce
	}
}

// On returns the rules as they are on a minor of Talos v1.
func (r Rules) On(minor int) Rules {
	if r.LiveSince != 0 && minor >= r.LiveSince {
		r.Effect, r.Note = Live, ""
	}
	return r
}

// PathsWhere returns the kinds, and the fields outside lists, whose own row has such rules.
func PathsWhere(chosen func(Rules) bool) (paths []Path) {
	for _, row := range Rows {
		if chosen(row.Rules) && !slices.Contains(row.keys, Any) {
			paths = append(paths, row.Path)
		}
	}
	return paths
}

func matches(pattern, keys []string) bool {
	return slices.EqualFunc(pattern, keys, func(wanted, key string) bool { return wanted == Any || wanted == key })
}

// Row returns a path's own row, or nil.
func (p Path) Row() *Row {
	if i := slices.IndexFunc(Rows, func(row *Row) bool { return row.Path == p }); i >= 0 {
		return Rows[i]
	}
	return nil
}

// Homes returns where a config may have a setting in the same spelling: the newest of the fields that supersede it
// first, and itself last.
func (p Path) Homes() []Path {
	if move, moved := MoveOf(p); moved && move.spelling == same {
		return []Path{move.New, p}
	}
	if row := p.Row(); row != nil && row.SupersededBy != "" {
		return append(row.SupersededBy.Homes(), p)
	}
	return []Path{p}
}

// RenderedFrom returns the [Row.From] of a path, or of the field that it is in.
func (p Path) RenderedFrom() string {
	for _, row := range Rows {
		if row.From != "" && strings.HasPrefix(string(p)+".", string(row.Path)+".") {
			return row.From
		}
	}
	return ""
}

// ControlPlaneOnly reports whether a worker refuses a kind.
func ControlPlaneOnly(kind string) bool {
	return rowsByKind[kind] != nil && rowsByKind[kind][0].ControlPlaneOnly
}

// Since returns the first minor of Talos v1 that accepts a kind, or 0 if all do or it is unknown.
func Since(kind string) int {
	if rows := rowsByKind[kind]; rows != nil {
		return rows[0].Since
	}
	return 0
}

// IsNetwork reports whether a kind configures the network or the firewall.
func IsNetwork(kind string) bool { return RulesAt(kind).Effect == Trial }

// Component is a part of Kubernetes whose version a node's config sets.
type Component struct {
	Name string
	// Disabled is empty for a component that always runs.
	Image, Disabled Path
}

// Components are in the order of an upgrade.
var Components = func() (components []Component) {
	for _, row := range Rows {
		if row.Restarts != "" {
			components = append(components, Component{Name: row.Restarts, Image: row.Path, Disabled: row.Disabled})
		}
	}
	return components
}()

// SimilarKind returns the known kind that name may be a misspelling of, or "".
func SimilarKind(name string) string {
	kinds := slices.Sorted(maps.Keys(rowsByKind))
	// Talos's own schema and messages leave an ending out, add one, or have another word.
	for _, meant := range []string{
		name, name + "Config", "Kube" + name, strings.TrimPrefix(name, "Kube"), strings.TrimSuffix(name, "uration"),
		strings.Replace(name, "Authorization", "Authorizer", 1),
	} {
		best, distance := spec.Nearest(meant, kinds)
		if best != Main && distance <= 2 && (meant == name || distance == 0) {
			return best
		}
	}
	return ""
}
