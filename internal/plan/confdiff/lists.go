package confdiff

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// keyLists turns two lists into mappings, by the names of their items. It leaves them alone
// when a name repeats or the order changes, which mappings could not show.
func keyLists(before, after *tree, row *talosdoc.Row) {
	lists := []*tree{before, after}
	var names [2][]string
	has := [2]map[string]bool{{}, {}}
	for side, l := range lists {
		if l != nil && !l.is(list) {
			return
		}
		for _, item := range l.children() {
			name := nameOf(item, row)
			if name == "" || has[side][name] {
				return
			}
			names[side], has[side][name] = append(names[side], name), true
		}
	}
	shared := func(side int) []string {
		return slices.DeleteFunc(slices.Clone(names[side]), func(name string) bool { return !has[1-side][name] })
	}
	if !slices.Equal(shared(0), shared(1)) || len(names[0])+len(names[1]) == 0 {
		return
	}
	for side, l := range lists {
		if l == nil {
			continue
		}
		l.fields = map[string]*tree{}
		for i, item := range l.items {
			name := names[side][i]
			l.fields[name] = item
			// The item's path says its name already.
			if item.text(row.Key) == name {
				delete(item.fields, row.Key)
			}
			item.whole = item.isEmpty()
		}
		l.shape, l.keyed, l.items = mapping, true, nil
	}
}

func nameOf(item *tree, row *talosdoc.Row) string {
	name := item.text(strings.Split(row.Key, ".")...)
	if name != "" || row.Selector == "" {
		return name
	}
	var terms []string
	for _, key := range keysOf(item.field(row.Selector)) {
		terms = append(terms, key+"="+item.text(row.Selector, key))
	}
	return strings.Join(terms, ",")
}

// eachPair visits what two trees have at a path. Any is any key, so it reaches the items of a list once they are keyed.
func eachPair(before, after *tree, keys []string, visit func(before, after *tree)) {
	switch {
	case len(keys) == 0:
		visit(before, after)
	case keys[0] == talosdoc.Any:
		for _, key := range keysOf(before, after) {
			eachPair(before.field(key), after.field(key), keys[1:], visit)
		}
	default:
		eachPair(before.field(keys[0]), after.field(keys[0]), keys[1:], visit)
	}
}
