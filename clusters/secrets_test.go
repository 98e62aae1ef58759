package clusters_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
)

const withSecrets = `secretVars: vars.yaml
cilium: {version: 1.18.11, valuesFiles: [values.yaml]}
manifests: [{name: a, path: manifest.yaml}]
defaults:
  kubelet: {extraArgs: {login: "me:${{ secrets.password }}"}}
  patches: [patch.yaml]`

func encryptedFiles(encrypt func(string) string) files {
	return files{
		"clusters/a/secrets.yaml":  encrypt(bundle),
		"clusters/a/vars.yaml":     encrypt("password: password-MARKER\n"),
		"clusters/a/values.yaml":   encrypt("key: values-MARKER\n"),
		"clusters/a/manifest.yaml": encrypt("data: {key: manifest-MARKER}\n"),
		"clusters/a/patch.yaml": encrypt(
			"list:\n  # why\n  - patch-MARKER\nmtu: 1400\n---\nhost: ${{ node.name }}-MARKER\n"),
	}
}

func TestEncryptedFiles(t *testing.T) {
	recipient, encrypt := useNewKey(t)
	c := load(t, talos(withSecrets, encryptedFiles(encrypt)))
	wantJSON(t, []any{
		c.Nodes[0].Kubelet.ExtraArgs, c.Cilium.Values, string(c.Manifests[0].Content), patchesOf(c.Nodes[0]),
	},
		`[{'login':'me:password-MARKER'},{'key':'values-MARKER'},'data:\n  key: manifest-MARKER\n',`+
			`['list:\n  - patch-MARKER\nmtu: 1400\n---\nhost: \'cp1-MARKER\'']]`)
	for _, value := range []string{"key", "trustd", "password", "values", "manifest", "patch", "cp1"} {
		if !slices.Contains(c.Sensitive, value+"-MARKER") {
			t.Errorf("%s-MARKER is not among %q", value, c.Sensitive)
		}
	}
	wantJSON(t, []any{
		c.Placeholders, c.Warnings, c.Rollout.Snapshots.Recipients,
		strings.Contains(string(c.Talos.Secrets), "id: id-MARKER"),
	},
		`[false,null,['`+recipient+`'],true]`)
	wantJSON(t, c.Settings("nodes.cp1.kubelet.extraArgs.login")[0].Value, `'(sensitive)'`)
}

func TestOfflineNeedsNoKey(t *testing.T) {
	_, encrypt := useNewKey(t)
	sealed := encryptedFiles(encrypt)
	rotated := files{"clusters/a/vars.yaml": encrypt("password: password-MARKER\n")}
	useNewKey(t)
	offline := func(more ...files) *clusters.Cluster {
		return loadWith(t, talos(withSecrets, more...), clusters.Options{Offline: true})
	}
	c := offline(sealed)
	all, _ := json.Marshal([]any{c, string(c.Talos.Secrets), patchesOf(c.Nodes[0]), string(c.Manifests[0].Content)})
	if text := string(all); strings.Contains(text, "MARKER") || strings.Contains(text, "ENC[") || !c.Placeholders ||
		!c.Nodes[0].Patches[0].Sealed {
		t.Errorf("want only placeholders in %s", text)
	}
	login := func(c *clusters.Cluster) string { return c.Nodes[0].Kubelet.ExtraArgs["login"] }
	if login(c) != login(offline(sealed)) || login(c) == login(offline(sealed, rotated)) {
		t.Error("a placeholder must change exactly when its ciphertext does")
	}
	if !slices.Contains(c.Sensitive, strings.TrimPrefix(login(c), "me:")) {
		t.Error("the placeholder would not be masked")
	}
	wantProblems(t, talos("", sealed), "clusters/a/secrets.yaml:1: cannot decrypt…no age key opens it…SOPS_AGE_KEY")
}

func TestPlainSecretsWarn(t *testing.T) {
	recipient, _ := useNewKey(t)
	c := load(t, k3s("proxy: {http: 'http://me:p%40ss@proxy.example'}",
		files{".sops.yaml": "creation_rules: [{age: " + recipient + "}]"}))
	if text := c.Warnings.Error(); !strings.Contains(text, "token.yaml:1: the secrets are not encrypted") ||
		!strings.Contains(text, "proxy.http holds credentials") {
		t.Errorf("got the warnings %s", text)
	}
	wantJSON(t, []any{c.Sensitive, c.Rollout.Snapshots.Recipients},
		`[['p%40ss','p@ss','token-MARKER'],['`+recipient+`']]`)
}

func TestWhereASecretIsRefused(t *testing.T) {
	const secret = "'${{ secrets.password }}'"
	for lines, want := range map[string]string{
		"name: " + secret: "name",
		"vars: {a: " + secret + "}\nname: ${{ vars.a }}":                    "name",
		"talos: {factory: 'https://${{ secrets.password }}.example'}":       "talos.factory",
		"talos: {version: " + secret + "}":                                  "talos.version",
		"talos: {secrets: " + secret + "}":                                  "talos.secrets",
		"kubernetes: {certSANs: [" + secret + "]}":                          "certSANs",
		"vip: {address: " + secret + "}":                                    "vip.address",
		"after: [" + secret + "]":                                           "after",
		"manifests: [{name: a, url: 'https://a/${{ secrets.password }}'}]":  "url",
		"manifests: [{name: a, path: named.yaml}]":                          "metadata.name",
		"mirrors: {a: ['https://${{ secrets.password }}']}":                 "mirrors",
		"rollout: {settle: " + secret + "}":                                 "settle",
		node("address: b, role: worker, name: " + secret):                   "node.name",
		node("name: b, role: worker, address: " + secret):                   "node.address",
		node("name: b, address: b, role: " + secret):                        "node.role",
		node("name: b, address: b, role: worker, groups: [" + secret + "]"): "groups",
		"defaults: {labels: {" + secret + ": a}}":                           "a key",
		"defaults: {patches: [" + secret + "]}":                             "a path",
		"defaults: {schematic: {owner: " + secret + "}}":                    "schematic",
		"defaults: {schematic: named.yaml}":                                 "schematic.owner",
		"defaults: {patches: [{cluster: {extraManifests: [" + secret +
			"]}}]}": "cluster.extraManifests",
		"defaults: {patches: [[{op: add, path: /cluster/extraManifests/-, value: " + secret +
			"}]]}": "cluster.extraManifests",
	} {
		t.Run(lines, func(t *testing.T) {
			named := "metadata: {name: " + secret + "}"
			if strings.Contains(lines, "schematic") {
				named = "owner: " + secret
			}
			wantProblems(t, talos(lines+"\nsecretVars: vars.yaml", files{"clusters/a/named.yaml": named}),
				"a secret cannot be used in…"+want)
		})
	}
}

func TestBrokenSecretsAreNotQuoted(t *testing.T) {
	for content, want := range map[string]string{
		"token: *MARKER":             "invalid YAML",
		"token: !MARKER":             "tags are not supported",
		"token: \"MARKER":            "invalid YAML",
		"token:MARKER":               "must hold a map",
		"token: [MARKER]":            "token must be a single value",
		"token: a\nMARKER: b":        "token.yaml:2: unknown key",
		"agentToken: MARKER":         "token is required",
		"token: ENC[AES256_GCM,a,b]": "has no sops section",
	} {
		t.Run(content, func(t *testing.T) { wantProblems(t, k3s("", files{"clusters/a/token.yaml": content}), want) })
	}
}

func TestAnotherClustersSecretsAreRefused(t *testing.T) {
	_, encrypt := useNewKey(t)
	other := files{
		"clusters/b/cluster.yaml": "", "clusters/b/secrets.yaml": encrypt(bundle), "clusters/b/plain.yaml": "a: b",
		"clusters/a/link.yaml": "-> ../b/secrets.yaml", "door": "-> clusters/b", "shared.yaml": encrypt("a: b"),
	}
	for _, lines := range []string{
		"talos: {secrets: ../b/secrets.yaml}", "secretVars: link.yaml", "secretVars: ../b/plain.yaml",
		"defaults: {patches: [../../door/secrets.yaml]}", "manifests: [{name: a, path: link.yaml}]",
		"cilium: {version: 1.18.11, valuesFiles: [../b/secrets.yaml]}",
	} {
		t.Run(lines, func(t *testing.T) { wantProblems(t, talos(lines, other), "secrets of cluster b") })
	}
	wantProblems(t, talos("defaults: {schematic: ../../shared.yaml}", other),
		"is encrypted, which a schematic cannot be")
	load(t, talos("secretVars: ../../shared.yaml\ndefaults: {patches: [../b/plain.yaml]}", other))
}
