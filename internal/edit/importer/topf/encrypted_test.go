package topf

import (
	"encoding/base64"
	"strings"
	"testing"
)

const password = "MARKER-pw"

// withSecrets has an encrypted pin and password in the cluster's data, and an encrypted token in w1's and w2's.
func withSecrets(t *testing.T, files ...string) repository {
	t.Helper()
	r := newRepository(t, files...)
	r.edit("  mtu: 1400\n", "  # In the open.\n  mtu: 1400\n  hidden:\n    # MARKER in a comment\n    password: "+
		password+
		"\n    pin: 73\n    lines: \"MARKER-one\\nMARKER-two\"\n"+
		"    list: [MARKER-item]\n    json: '{\"MARKER-key\": \"x\"}'\n",
		"rack: b,", "rack: b, token: MARKER-w1,", "rack: c,", "rack: c, token: MARKER-w2,")
	r.seal("topf.yaml", "^(hidden|token)$")
	return r
}

func TestEncryptedDataStaysEncrypted(t *testing.T) {
	got := withSecrets(t, "all/10-a.yaml.tpl", `# {{ .Data.hidden.password }}
machine:
  nodeAnnotations:
    plain: {{ .Data.hidden.password }}
    coded: {{ .Data.hidden.password | b64enc }}
    sum: {{ add .Data.hidden.pin 987600 }}
    mtu: {{ .Data.mtu }}
    {{- range $key, $value := .Data.hidden }}{{ if eq $key "list" }}
    {{ $key }}: {{ first $value }}
    {{- end }}{{ end }}
`, "all/20-b.yaml.tpl", `{{ with get .Node.Data "token" }}
machine: {nodeAnnotations: {token: "{{ . }}", up: {{ lower . }}}}
{{ end }}`,
		"all/30-c.yaml.tpl", `# {{ .Data.hidden.password }}{{ .Data.hidden.lines | replace "\n" "\n# " }}
machine:
  nodeAnnotations:
    text: |-
      {{- .Data.hidden.lines | nindent 6 }}
`,
		"all/40-d.yaml.tpl", `{{ $v := "" }}{{ if true }}{{ $v = .Data.hidden.password }}{{ end }}`+
			labels("moved: {{ lower $v }}"),
	).convert(Options{}, "30-c.yaml.tpl: no variable can stand for")
	coded := base64.StdEncoding.EncodeToString([]byte(password))
	wantNone(t, got.all, "MARKER", "marker", coded, "987673")
	got.wantFile("patches/all/10-a.yaml", "plain: ${{ secrets.hidden_password }}", "coded: ${{ secrets.coded }}",
		"mtu: ${{ vars.mtu }}", "list: ${{ secrets.")
	got.wantFile("patches/all/30-c.sops.yaml", "ENC[")
	got.wantFile("cluster.yaml", "  # In the open.\n  mtu: 1400", "token: ${{ secrets.w1_token }}")
	for key, value := range map[string]string{
		"plain": password, "coded": coded, "sum": "987673", "list": "MARKER-item", "token": "MARKER-w2",
		"up": "marker-w2", "text": "MARKER-one\nMARKER-two",
	} {
		got.want("w2", "machine.nodeAnnotations."+key, value)
	}
}

func TestAnEncryptedNumberNeedsNoKeyToValidate(t *testing.T) {
	r := newRepository(t, "all/10-a.yaml.tpl", document("LinkConfig",
		"name: eth0\nmtu: {{ .Node.Data.mtu }}\naddresses:\n  - address: {{ .Node.IP }}/{{ .Data.prefix }}"))
	r.write("topf.yaml", strings.NewReplacer("mtu: 1400", "prefix: 24", "rack:", "mtu: 1400, rack:").Replace(settings))
	r.seal("topf.yaml", "^data$")
	got := r.convert(Options{})
	got.want("w1", "LinkConfig/eth0", "v1alpha1 LinkConfig eth0 1400 192.0.2.21/24")
	wantNone(t, got.notes, "have no key")
}

func TestASecretThatOneTemplateLeavesForAnotherStaysEncrypted(t *testing.T) {
	got := withSecrets(t, "all/10-a.yaml.tpl", `{{ $_ := set .Data "domain" (lower .Data.hidden.password) }}`,
		"all/20-b.yaml.tpl", labels("a: {{ .Data.domain }}")).convert(Options{})
	got.want("w1", "machine.nodeLabels.a", "marker-pw")
	wantNone(t, got.all, "marker")
}

func TestNoErrorQuotesASecret(t *testing.T) {
	for name, row := range map[string][2]string{
		"a failing function": {`{{ fail .Data.hidden.password }}`, "tpl:1: the template fails for cp1"},
		"a wrong value":      {"machine:\n  type: {{ .Data.hidden.password }}\n", "10-a.yaml.tpl"},
		"an unknown key":     {"machine:\n  {{ lower .Data.hidden.password }}: 1\n", "10-a.yaml.tpl"},
		"a key of a map":     {"machine:\n  nodeLabels: {{ .Data.hidden.json }}\n", "--reveal data.hidden.json"},
		"a label's name":     {labels("{{ .Data.hidden.password }}: a"), "--reveal data.hidden.password"},
		"a document's name": {
			"{{ with get .Node.Data \"token\" }}\napiVersion: v1alpha1\nkind: DummyLinkConfig\n" +
				"name: {{ . }}\n{{ end }}",
			"--reveal nodes.data.token",
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantNone(t, withSecrets(t, "all/10-a.yaml.tpl", row[0]).refuse(Options{}, row[1]), "MARKER", "marker")
		})
	}
	r := withSecrets(t, "s.yaml.tpl", "customization: {extraKernelArgs: [{{ .Data.hidden.password }}]}")
	r.write("topf.yaml", settings+"schematicId: '@s.yaml.tpl'\n")
	r.edit("mtu: 1400", "hidden: {password: "+password+"}")
	r.seal("topf.yaml", "hidden")
	wantNone(t, r.refuse(Options{}, "s.yaml.tpl:1: a schematic", "--reveal data.hidden.password"), "MARKER")
}

func TestEncryptedSettingsNeedRevealing(t *testing.T) {
	r := newRepository(t)
	r.seal("topf.yaml", "^(ip|clusterEndpoint)$")
	wantNone(t, r.refuse(Options{}, "topf.yaml:2: clusterEndpoint is encrypted", "--reveal nodes.ip"), "192.0.2")
	r.refuse(Options{Reveal: []string{"ip"}}, "--reveal ip: ", "no such encrypted value")
	r.convert(Options{Reveal: []string{"clusterEndpoint", "nodes"}}).wantFile("cluster.yaml", "address: 192.0.2.21")
}

func TestEncryptedFilesAreCarriedOverAsTheyAre(t *testing.T) {
	r := newRepository(t, "worker/10-a.yaml", "machine: {install: {image: 'example.com/MARKER/installer:v1.13.2'}}\n")
	r.seal("worker/10-a.yaml", "")
	got := r.convert(Options{})
	got.wantFile("secrets.yaml", r.read("old/secrets.yaml"))
	got.wantFile("patches/worker/10-a.yaml", r.read("old/worker/10-a.yaml"))
	wantNone(t, got.all, "MARKER")
}

func TestOnlyTheBundleNeedsNoKey(t *testing.T) {
	r := newRepository(t, "all/10-a.yaml", labels("a: b"))
	r.seal("all/10-a.yaml", "")
	t.Setenv("SOPS_AGE_KEY", "")
	r.refuse(Options{}, "10-a.yaml", "no age key opens it")
	r.write("all/10-a.yaml", labels("a: b"))
	notes, err := r.try(Options{})
	check(t, err)
	wantTexts(t, notes, "checked with stand-ins")
}
