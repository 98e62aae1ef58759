package confdiff

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// secretPaths are the places that may hold a secret under any name, by document kind.
// Fields such as password, privateKey and apiToken are found by their names.
var secretPaths = map[string][]string{
	"": {
		"machine.ca", "machine.acceptedCAs", "machine.files.*.content",
		"machine.registries.config.*.auth", "machine.registries.config.*.tls.clientIdentity",
		"machine.baseRuntimeSpecOverrides.process.env", "machine.logging.destinations.*.extraTags",
		"machine.kubelet.credentialProviderConfig", "machine.kubelet.extraConfig.staticPodURLHeader",
		"machine.pods.*.metadata.annotations", "machine.pods.*.spec.*.*.env.*.value",
		"machine.pods.*.spec.*.*.args", "machine.pods.*.spec.*.*.command",
		"cluster.id", "cluster.ca", "cluster.acceptedCAs", "cluster.aggregatorCA", "cluster.serviceAccount",
		"cluster.etcd.ca", "cluster.extraManifestHeaders",
	},
	"ExtensionServiceConfig": {"configFiles.*.content", "environment"},
	"RegistryAuthConfig":     {"username"},
	"RegistryTLSConfig":      {"clientIdentity"},
}

// environments are masked too, but for the variables that are known to be harmless.
var (
	environments = map[string][]string{
		"":                  {"machine.env", "cluster.*.env"},
		"EnvironmentConfig": {"variables"},
	}
	harmlessVariables = []string{
		"http_proxy", "https_proxy", "no_proxy", "tz", "gogc", "gomaxprocs", "gomemlimit",
		"grpc_go_log_severity_level", "grpc_go_log_verbosity_level",
	}
)

// keyHolders are the fields whose "key" is a label's or a map's, and whose "keys" are slots.
var keyHolders = []string{
	"tolerations", "taints", "registerWithTaints", "matchExpressions", "matchFields", "items",
	"secretKeyRef", "configMapKeyRef", "encryption", "state", "ephemeral",
}

func hide(t *tree) { t.secret = true }

// markBySchema marks the secrets of a Talos document.
func markBySchema(kind string, document *tree) {
	for _, path := range secretPaths[kind] {
		document.each(path, hide)
	}
	for _, path := range environments[kind] {
		document.each(path, func(variables *tree) {
			for name, value := range variables.fields {
				// Credentials are recognised only in a URL with a scheme.
				bareCredentials := strings.Contains(value.value, "@") && !strings.Contains(value.value, "://")
				if bareCredentials || !slices.Contains(harmlessVariables, strings.ToLower(name)) {
					hide(value)
				}
			}
		})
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
		case (key == "key" || key == "keys") && slices.Contains(keyHolders, parent):
			name = ""
		}
		if redact.Name(name) && !value.isSwitch() || isSecret && (key == "data" || key == "stringData") {
			hide(value)
		}
		markByName(value, key)
	}
	if isSecret {
		// kubectl keeps a copy of the whole object in an annotation.
		t.each("metadata.annotations", hide)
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
	return d.sensitive(t) || slices.ContainsFunc(t.children(), d.holdsSecret)
}
