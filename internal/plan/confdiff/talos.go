package confdiff

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// Diff is what a change of config means for a Talos node.
type Diff struct {
	Changes []plan.Change
	// Reboot is true when Talos refuses the change without a reboot, or it has no effect until one.
	Reboot bool
	// Network is true when the change touches the network or the firewall.
	Network bool
	// Blockers have no Target. The caller knows the node.
	Blockers []plan.Blocker
	Warnings []string
}

// Talos compares two multi-document Talos configs. Its errors quote neither.
func Talos(before, after []byte, r *redact.Redactor) (Diff, error) {
	if bytes.Equal(before, after) {
		return Diff{}, nil
	}
	old, wanted, err := loadBoth(before, after)
	if err != nil {
		return Diff{}, err
	}
	diff := Diff{Blockers: blockers(old, wanted, r)}
	for _, id := range keysOf(old.tree, wanted.tree) {
		diff.addDocument(id, old.field(id), wanted.field(id), r)
	}
	return diff, nil
}

func (diff *Diff) addDocument(id string, before, after *tree, r *redact.Redactor) {
	if before.equal(after) {
		return
	}
	// These are judged on the trees, since a path in a change may be masked.
	kind := kindOf(id)
	diff.Reboot = diff.Reboot || needsReboot(kind, before, after)
	diff.Network = diff.Network || touchesNetwork(kind, before, after)
	if after == nil && !(talosdoc.Document{APIVersion: "v1alpha1", Kind: kind}).Known() {
		diff.Warnings = append(diff.Warnings, r.Text("removes "+id+", a kind of document that gitopsctl does not know"))
	}

	for path, name := range listKeys[kind] {
		keyLists(before.get(path), after.get(path), name)
	}
	if kind == "" {
		old, wanted := before.get("machine.network.interfaces"), after.get("machine.network.interfaces")
		for _, name := range keysOf(old, wanted) {
			keyLists(old.field(name).field("vlans"), wanted.field(name).field("vlans"), byField("vlanId"))
		}
		openManifests(before.get("cluster.inlineManifests"), after.get("cluster.inlineManifests"), r)
	}
	d := differ{redactor: r}
	d.compare(id, before, after, false)
	for _, change := range d.changes {
		change.Note = strings.Trim(change.Note+"; "+noteOn(change), "; ")
		diff.Changes = append(diff.Changes, change)
	}
}

func byField(path string) func(*tree) string {
	return func(item *tree) string { return item.text(path) }
}

// listKeys names the items of lists, by document kind and path.
var listKeys = map[string]map[string]func(*tree) string{
	"": {
		"machine.network.interfaces":         interfaceName,
		"machine.files":                      byField("path"),
		"machine.kernel.modules":             byField("name"),
		"machine.kubelet.extraMounts":        byField("destination"),
		"machine.pods":                       byField("metadata.name"),
		"machine.seccompProfiles":            byField("name"),
		"cluster.apiServer.admissionControl": byField("name"),
		"cluster.inlineManifests":            byField("name"),
	},
	"ExtensionServiceConfig": {"configFiles": byField("mountPath")},
}

// nameFields are left out of a named item, since its path says the name already.
var nameFields = []string{"name", "interface", "path", "mountPath", "destination", "vlanId"}

func interfaceName(item *tree) string {
	var selector []string
	for _, key := range keysOf(item.field("deviceSelector")) {
		selector = append(selector, key+"="+item.field("deviceSelector").text(key))
	}
	return cmp.Or(item.text("interface"), strings.Join(selector, ","))
}

// keyLists turns two lists into mappings, by the names of their items. It leaves them alone
// when a name repeats or the order changes, which mappings could not show.
func keyLists(before, after *tree, nameOf func(*tree) string) {
	lists := []*tree{before, after}
	var names [2][]string
	has := [2]map[string]bool{{}, {}}
	for side, l := range lists {
		if l != nil && !l.is(list) {
			return
		}
		for _, item := range l.children() {
			name := nameOf(item)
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
			maps.DeleteFunc(item.fields, func(key string, value *tree) bool {
				return slices.Contains(nameFields, key) && value.value == name
			})
			item.whole = item.isEmpty()
		}
		l.shape, l.keyed, l.items = mapping, true, nil
	}
}
