package machineconfig

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	auditvalidation "k8s.io/apiserver/pkg/apis/audit/validation"
	podsecurity "k8s.io/pod-security-admission/admission/api/load"
	podsecurityvalidation "k8s.io/pod-security-admission/admission/api/validation"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// checkAPIServer judges the files that Talos writes for the API server, which does not start if one is wrong.
func (t *talosCluster) checkAPIServer(cluster config.ClusterConfig) []finding {
	server := cluster.APIServer()
	return slices.Concat(checkAdmission(server), checkAuditPolicy(server), checkAuthorizers(server),
		t.checkStorageKeys(cluster))
}

// refusals words the mistakes in a file of a program. It leaves their values out.
func refusals(p program, path, what string, mistakes ...string) []finding {
	var findings []finding
	for _, mistake := range mistakes {
		findings = append(findings, finding{
			path: path, message: fmt.Sprintf("the %s would not start with %s: %s", p.name, what, mistake),
		})
	}
	return findings
}

func describe(mistakes field.ErrorList) (texts []string) {
	for _, m := range mistakes {
		text := fmt.Sprintf("%s: %s: %s", m.Field, strings.ToLower(m.Type.String()), m.Detail)
		texts = append(texts, strings.TrimSuffix(text, ": "))
	}
	return texts
}

func checkAdmission(server config.APIServer) []finding {
	args := server.ExtraArgs()
	if args["admission-control-config-file"] != nil {
		return nil
	}
	disabled := strings.Split(strings.Join(args["disable-admission-plugins"], ","), ",")
	var findings []finding
	seen := map[string]bool{}
	for _, plugin := range server.AdmissionControl() {
		name := plugin.Name()
		path := "cluster.apiServer.admissionControl." + name
		if seen[name] {
			findings = append(findings, finding{
				warning: true, path: path, hint: "a merge patch changes the first one",
				message: fmt.Sprintf("the API server reads only the first admissionControl named %q", name),
			})
		} else if name == talosdoc.PodSecurity && !slices.Contains(disabled, name) {
			findings = append(findings, refusals(apiServerProgram, path, "this PodSecurity configuration",
				podSecurityMistakes(plugin.Configuration())...)...)
		}
		seen[name] = true
	}
	return findings
}

func podSecurityMistakes(settings map[string]any) []string {
	if settings == nil {
		return nil
	}
	text, err := json.Marshal(settings)
	if err != nil {
		return []string{"it has a value that JSON cannot hold"}
	}
	loaded, err := podsecurity.LoadFromData(text)
	switch {
	case runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) || runtime.IsNotRegisteredError(err):
		return []string{"it needs apiVersion: pod-security.admission.config.k8s.io/v1 and " +
			"kind: PodSecurityConfiguration"}
	case err != nil:
		return []string{err.Error()}
	}
	return describe(podsecurityvalidation.ValidatePodSecurityConfiguration(loaded))
}

func checkAuditPolicy(server config.APIServer) []finding {
	refuse := func(mistakes ...string) []finding {
		findings := refusals(apiServerProgram, "cluster.apiServer.auditPolicy", "this auditPolicy", mistakes...)
		for i := range findings {
			findings[i].hint = "a patch replaces the policy as a whole"
		}
		return findings
	}
	var written auditv1.Policy
	var policy audit.Policy
	err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(server.AuditPolicy(), &written, true)
	if err == nil {
		err = auditv1.Convert_v1_Policy_To_audit_Policy(&written, &policy, nil)
	}
	switch {
	case err != nil:
		return refuse(err.Error())
	case server.ExtraArgs()["audit-policy-file"] != nil:
		// Talos still writes the policy, but the API server reads another.
		return nil
	case written.GroupVersionKind() != auditv1.SchemeGroupVersion.WithKind("Policy"):
		return refuse("it needs apiVersion: audit.k8s.io/v1 and kind: Policy")
	case len(policy.Rules) == 0:
		return refuse("it has no rules")
	}
	return refuse(describe(auditvalidation.ValidatePolicy(&policy))...)
}

// webhookFields have no default.
var webhookFields = []string{"timeout", "subjectAccessReviewVersion", "failurePolicy", "connectionInfo.type"}

// checkAuthorizers has rules of its own, since the API server's read the files of the machine that they run on.
func checkAuthorizers(server config.APIServer) []finding {
	var mistakes []string
	authorizers, types, taken := server.AuthorizationConfig(), map[string]int{}, map[string]bool{}
	for _, a := range authorizers {
		types[a.Type()]++
	}
	for _, kind := range []string{"Node", "RBAC"} {
		// Talos adds the one that is missing, under this name.
		taken[strings.ToLower(kind)] = types[kind] == 0
		if types[kind] > 1 {
			mistakes = append(mistakes, "it has more than one authorizer of the type "+kind)
		}
	}
	for _, a := range authorizers {
		if taken[a.Name()] {
			mistakes = append(mistakes, fmt.Sprintf("the name %q is taken", a.Name()))
		} else if validation.IsDNS1123Subdomain(a.Name()) != nil {
			mistakes = append(mistakes, fmt.Sprintf("%q is not a lower-case DNS name", a.Name()))
		}
		taken[a.Name()] = true
		for _, name := range webhookFields {
			value, _, _ := unstructured.NestedFieldNoCopy(a.Webhook(), strings.Split(name, ".")...)
			if a.Type() == "Webhook" && value == nil {
				mistakes = append(mistakes, fmt.Sprintf("%q lacks webhook.%s", a.Name(), name))
			}
		}
	}
	return refusals(apiServerProgram, "cluster.apiServer.authorizationConfig", "this authorizationConfig", mistakes...)
}

// keySizes are the lengths in bytes that each provider takes.
var keySizes = map[string][]int{"secretbox": {32}, "aescbc": {16, 24, 32}, "aesgcm": {16, 24, 32}}

// keyMistake says what is wrong with the key of a provider, or returns "".
func keyMistake(provider, secret string) string {
	decoded, err := base64.StdEncoding.DecodeString(secret)
	switch sizes := keySizes[provider]; {
	case sizes == nil || err == nil && slices.Contains(sizes, len(decoded)):
		return ""
	case len(sizes) == 1:
		return "is not 32 bytes in base64"
	}
	return "is not 16, 24 or 32 bytes in base64"
}

func (t *talosCluster) checkStorageKeys(cluster config.ClusterConfig) []finding {
	var findings []finding
	for _, key := range []struct{ provider, value string }{
		{"secretbox", cluster.SecretboxEncryptionSecret()}, {"aescbc", cluster.AESCBCEncryptionSecret()},
	} {
		if mistake := keyMistake(key.provider, key.value); mistake != "" && key.value != "" && !t.spec.Placeholders {
			path := "cluster." + key.provider + "EncryptionSecret"
			f := refusals(apiServerProgram, path, "this "+path, "it "+mistake)[0]
			f.position = t.spec.Position("talos.secrets")
			findings = append(findings, f)
		}
	}
	return findings
}
