package confdiff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// raised is a blocker, with the guard that raised it.
type raised struct {
	guard   *talosdoc.Guard
	message string
}

func (diff *Diff) addBlockers(all []raised) {
	for _, one := range all {
		blocker := plan.Blocker{Name: one.guard.Blocker, Message: one.message, Hint: one.guard.Hint}
		if diff.Blockers = append(diff.Blockers, blocker); one.guard.Secret {
			diff.ofSecrets = append(diff.ofSecrets, blocker)
		}
	}
}

// GuardsSecret reports whether one of the blockers is about the value of a CA, a token or a key. Ciphertext cannot tell
// whether that changes, since it also differs when a file is encrypted anew.
func (diff Diff) GuardsSecret(blocker plan.Blocker) bool {
	return slices.Contains(diff.ofSecrets, blocker)
}

// blockers reads each guarded setting at its old path, so that it does not matter in which form a config has it.
func blockers(before, after *Config, r *redact.Redactor) []raised {
	var guards []*talosdoc.Guard
	changed := map[*talosdoc.Guard][]string{}
	var found []raised
	oldBefore, oldAfter := before.legacy(), after.legacy()
	for _, row := range talosdoc.Rows {
		if row.Guard == nil || !isTold(row, before, after) ||
			row.Path == talosdoc.CNI && (takesOverCNI(before, after) || takesOverCNI(after, before)) {
			continue
		}
		from, to := before, after
		if row.Kind() == talosdoc.Main {
			from, to = oldBefore, oldAfter
		}
		switch guard := row.Guard; {
		case !guard.Secret:
			if old, wanted := from.setting(row), to.setting(row); !old.equal(wanted) {
				found = append(found, raised{guard, describeSetting(guard, old, wanted, r)})
			}
		case secretChanges(from, to, row.Path):
			if changed[guard] == nil {
				guards = append(guards, guard)
			}
			changed[guard] = append(changed[guard], after.documents.NameOf(row.Path))
		}
	}
	for _, guard := range guards {
		found = append(found, raised{guard, "a change to " + strings.Join(changed[guard], ", ")})
	}
	return slices.Concat(found, changedIssuer(before, after, r), unreadableSecrets(before, after, r),
		lockedVolumes(before, after, r))
}

// isTold reports whether the old path of a guarded setting says what both configs mean.
func isTold(row *talosdoc.Row, configs ...*Config) bool {
	return !slices.ContainsFunc(configs, func(c *Config) bool {
		return row.Guard == talosdoc.StorageKeyGuard && c.documents.Has(talosdoc.EncryptionKind) ||
			row.Path == talosdoc.CNI && c.documents.Has(talosdoc.NetworkKind) && !c.documents.IsControlPlane()
	})
}

// takesOverCNI reports whether a config without a CNI applies the manifests of another's custom one. The documents of
// Talos 1.14 have no other way to say it.
func takesOverCNI(c, custom *Config) bool {
	urls := yamlnode.Texts(custom.documents.Get("cluster.network.cni.urls"))
	if len(urls) == 0 || !c.documents.Has(talosdoc.NetworkKind) || c.documents.Has(talosdoc.FlannelKind) {
		return false
	}
	applied := map[string]bool{}
	for _, url := range c.documents.Holding(talosdoc.ManifestURL) {
		applied[url.Value] = true
	}
	return !slices.ContainsFunc(urls, func(url string) bool { return !applied[url] })
}

// changedIssuer blocks a new issuer of tokens beside the same endpoint, which has a blocker of its own.
func changedIssuer(before, after *Config, r *redact.Redactor) []raised {
	issuer := func(c *Config) *tree {
		return fromGo(cmp.Or(c.documents.Text(talosdoc.TokenIssuer), c.documents.Text(talosdoc.Endpoint)))
	}
	old, wanted := issuer(before), issuer(after)
	if old.equal(wanted) || before.documents.Text(talosdoc.Endpoint) != after.documents.Text(talosdoc.Endpoint) ||
		before.documents.IsControlPlane() != after.documents.IsControlPlane() {
		return nil
	}
	return []raised{{talosdoc.IssuerGuard, describeSetting(talosdoc.IssuerGuard, old, wanted, r)}}
}

// setting returns as one text the value that a guarded setting has for the node, however it is written.
func (c *Config) setting(row *talosdoc.Row) *tree {
	for _, home := range row.Path.Homes() {
		var values []string
		secret := false
		c.at(home).walk(func(t *tree) {
			if secret = secret || t.secret; t.is(text) {
				values = append(values, t.value)
			}
		})
		if value := strings.Join(values, ", "); value != "" {
			return &tree{shape: text, value: cmp.Or(row.Guard.Synonyms[value], value), secret: secret}
		}
	}
	return fromGo(row.Guard.Default)
}

func describeSetting(guard *talosdoc.Guard, old, wanted *tree, r *redact.Redactor) string {
	if d := (differ{redactor: r}); d.sensitive(old) || d.sensitive(wanted) {
		return guard.What + " changes"
	}
	return guard.What + redact.URLs(fmt.Sprintf(" changes from %s to %s", old.value, wanted.value))
}

func secretChanges(before, after *Config, path talosdoc.Path) bool {
	old, wanted := before.at(path), after.at(path)
	if role := talosdoc.Role.Row(); !before.setting(role).equal(after.setting(role)) {
		// A worker holds no keys, and that is not a second reason.
		if old == nil || wanted == nil {
			return false
		}
		old, wanted = cmp.Or(old.field("crt"), old), cmp.Or(wanted.field("crt"), wanted)
	}
	return !old.equal(wanted)
}
