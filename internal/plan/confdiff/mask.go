package confdiff

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// harmlessVariables are those of an environment that are shown.
var harmlessVariables = []string{
	"http_proxy", "https_proxy", "no_proxy", "tz", "gogc", "gomaxprocs", "gomemlimit",
	"grpc_go_log_severity_level", "grpc_go_log_verbosity_level",
}

// keyHolders are the fields whose "key" is a label's or a map's, and whose "keys" are slots.
var keyHolders = []string{
	"tolerations", "taints", "registerWithTaints", "matchExpressions", "matchFields", "items",
	"secretKeyRef", "configMapKeyRef", "encryption", "state", "ephemeral", "secretbox", "aescbc", "aesgcm",
}

func hide(t *tree) { t.secret = true }

// markSecrets marks the secrets of a Talos document, by name and by place.
func markSecrets(kind string, document *tree) {
	if document == nil {
		return
	}
	markByName(document, "")
	for _, row := range talosdoc.RowsOf(kind) {
		switch row.Secret {
		case talosdoc.Whole:
			document.each(hide, row.Keys()...)
		case talosdoc.Variables:
			document.each(markVariables, row.Keys()...)
		}
	}
}

func markVariables(environment *tree) {
	for name, value := range environment.fields {
		// Credentials are recognised only in a URL with a scheme.
		bareCredentials := strings.Contains(value.value, "@") && !strings.Contains(value.value, "://")
		if bareCredentials || !slices.Contains(harmlessVariables, strings.ToLower(name)) {
			hide(value)
		}
	}
}

// markUnknown marks every value of a document whose schema we do not know.
func markUnknown(document *tree) {
	document.walk(func(t *tree) { t.secret = t.isScalar() && !t.isSwitch() })
}

// markByName marks what its name, or its neighbours, show to be a secret.
// The tree is the value of the field parent, or an item of it.
func markByName(t *tree, parent string) {
	previous := ""
	for _, item := range t.items {
		// A flag and its value may be two arguments.
		if strings.HasPrefix(previous, "-") && !strings.Contains(previous, "=") && redact.Name(previous) {
			hide(item)
		}
		markByName(item, parent)
		previous = item.value
	}
	isSecret := t.text("kind") == "Secret"
	for key, value := range t.fields {
		name := key
		switch {
		case key == "value":
			name = t.text("name")
		case key == "secretbox" && parent == "providers",
			(key == "key" || key == "keys") && slices.Contains(keyHolders, parent):
			name = ""
		}
		if redact.Name(name) && !value.isSwitch() || isSecret && (key == "data" || key == "stringData") {
			hide(value)
		}
		markByName(value, key)
	}
	if isSecret {
		// kubectl keeps a copy of the whole object in an annotation.
		t.each(hide, "metadata", "annotations")
	}
}

// isSwitch reports whether a value is too plain to be a secret.
func (t *tree) isSwitch() bool { return t.value == "true" || t.value == "false" || t.value == "null" }

// sensitive reports whether a value must not be shown at all.
func (d *differ) sensitive(t *tree) bool {
	return t != nil && (t.secret || t.value != "" && (d.redactor.Holds(t.value) || redact.Likely(t.value)))
}

// holdsSecret reports whether anything in or under a value is sensitive.
func (d *differ) holdsSecret(t *tree) bool {
	if t == nil || t.isScalar() {
		return d.sensitive(t)
	}
	holds, known := d.secrets[t]
	if !known {
		holds = d.sensitive(t) || slices.ContainsFunc(t.children(), d.holdsSecret)
		if d.secrets == nil {
			d.secrets = map[*tree]bool{}
		}
		d.secrets[t] = holds
	}
	return holds
}

// Secrets returns the scalar values of a Talos config of which a diff would mask any part.
func Secrets(config []byte) ([]string, error) {
	c, err := Parse(config)
	if err != nil {
		return nil, err
	}
	var d differ
	var found []string
	var collect func(t *tree, secret bool)
	collect = func(t *tree, secret bool) {
		secret = secret || d.sensitive(t)
		if t.is(text) && t.value != "" && (secret || redact.URLs(t.value) != t.value) {
			found = append(found, t.value)
		}
		for _, child := range t.children() {
			collect(child, secret)
		}
	}
	reader := manifestReader()
	markManifest := func(contents *tree) {
		objects := objectsOf(reader, contents.value, nil)
		contents.secret = objects == nil || d.holdsSecret(objects)
	}
	for id, document := range c.normal.copyBeside(nil).fields {
		markSecrets(kindOf(id), document)
		for _, row := range talosdoc.RowsOf(kindOf(id)) {
			if row.Holds == talosdoc.InlineManifests {
				document.field(row.Keys()...).each(markManifest, talosdoc.Any, "contents")
			}
			if row.Holds == talosdoc.Manifest {
				document.each(markManifest, row.Keys()...)
			}
		}
		collect(document, false)
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}
