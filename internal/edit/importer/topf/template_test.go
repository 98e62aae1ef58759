package topf

import "testing"

func TestWhatATemplateInsertsBecomesAVariable(t *testing.T) {
	// Each row has what the template says, what the one shared patch says, and the value for w1.
	rows := [][3]string{
		{`{{ .Node.Host }}.{{ .Data.domain }}`, `${{ node.name }}.${{ vars.domain }}`, "w1.example.com"},
		{`{{ .Node.IP.String | quote }}`, `"${{ node.address }}"`, "192.0.2.21"},
		{`{{ printf "%s-%s" .ClusterName .Node.Data.rack }}`, `${{ cluster.name }}-${{ node.vars.rack }}`, "shed-b"},
		{`{{ with get .Node.Data "rack" }}{{ . }}{{ end }}`, `${{ node.vars.rack }}`, "b"},
		{`{{ $d := .Node.Data }}{{ index $d "slot" }}`, `${{ node.vars.slot }}`, "2"},
		{`{{ with .Node }}{{ $.Data.mtu }}{{ end }}`, `${{ vars.mtu }}`, "1400"},
		{`{{ .KubernetesVersion }}`, `${{ kubernetes.version }}`, "v1.35.1"},
		{`v{{ .Node.RuntimeData.TalosVersion }}`, `${{ talos.version }}`, "v1.13.2"},
		{`{{ $end := .Node.IP.String | splitList "." | last }}n{{ $end }}`, `n${{ node.vars.end }}`, "n21"},
		{`{{ dig "fast" false .Node.Data }}`, `${{ node.vars.fast }}`, "true"},
		{`{{ get .Node.Data "zone" | default .Data.domain }}`, `${{ vars.domain }}`, "example.com"},
		{`{{ .Data.domain | upper }}`, `EXAMPLE.COM`, "EXAMPLE.COM"},
		{`{{ define "x" }}{{ .rack }}{{ end }}{{ template "x" .Node.Data }}`, `${{ node.vars.m }}`, "b"},
	}
	var template, patch []string
	for i, row := range rows {
		key := string(rune('a'+i)) + ": "
		template, patch = append(template, key+row[0]), append(patch, key+row[1])
	}
	// A template that calls another is followed less closely, so it has a file of its own.
	last := len(rows) - 1
	got := newRepository(t, "all/10-a.yaml.tpl", "# mine\n"+labels(template[:last]...),
		"all/11-b.yaml.tpl", labels(template[last])).convert(Options{}, "each node has this value as node.vars.end")
	got.wantFile("patches/all/10-a.yaml", "# mine\n"+labels(patch[:last]...))
	got.wantFile("patches/all/11-b.yaml", labels(patch[last]))
	for i, row := range rows {
		got.want("w1", "machine.nodeLabels."+string(rune('a'+i)), row[2])
	}
	got.want("w3", "machine.nodeLabels.j", "false")
	got.wantFile("cluster.yaml", "vars:\n  domain: example.com\n  mtu: 1400\n")
	wantNone(t, got.files["cluster.yaml"], "setHostname", "groups")
}

func TestAVariableKeepsTheTypeThatTheTextHad(t *testing.T) {
	r := newRepository(t, "all/10-a.yaml.tpl", `machine:
  kubelet:
    extraConfig:
      maxPods: {{ .Data.mtu }}
      providerID: "{{ .Data.mtu }}"
      clusterDomain: {{ .Data.price }}x
  certSANs: [{{ .Data.domain }}]
  time:
    servers: {{ toJson .Data.servers }}
`)
	r.edit("mtu: 1400", "mtu: 1400\n  price: 1.10")
	got := r.convert(Options{})
	got.wantFile("patches/all/10-a.yaml", "maxPods: ${{ vars.mtu }}\n", `providerID: "${{ vars.mtu }}"`,
		`certSANs: ["${{ vars.domain }}"]`, `servers: ["192.0.2.1","192.0.2.2"]`)
	got.want("w1", "machine.kubelet.extraConfig.clusterDomain", "1.1x")
}

func TestLogicFallsBackToRolesThenGroupsThenNodes(t *testing.T) {
	got := newRepository(t,
		"all/10-link.yaml.tpl", `{{- /* Why there is a link. */ -}}
apiVersion: v1alpha1
kind: LinkConfig
name: eth0
addresses:
  - address: {{ .Node.IP }}/24
{{- if eq .Node.Role "control-plane" }}
---
# The shared address.
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: 192.0.2.10
link: eth0
{{- end }}
`,
		"all/20-fast.yaml.tpl", "{{ if hasKey .Node.Data \"fast\" }}\n"+labels("fast: {{ .Node.Data.rack }}")+
			"{{ end }}",
		"worker/30-slots.yaml.tpl",
		"machine:\n  sysctls:\n{{- range until .Node.Data.slot }}\n    k{{ . }}: x\n{{- end }}\n",
		"all/40-never.yaml.tpl", "# nothing\n{{ if false }}a: b{{ end }}",
	).convert(Options{}, "30-slots.yaml.tpl: the template has logic",
		"40-never.yaml.tpl: the file gives no node anything")
	got.wantFile("patches/all/10-link.yaml", "# Why there is a link.\napiVersion", "${{ node.address }}/24")
	got.wantFile("patches/all/10-link.controlplane.yaml", "# The shared address.")
	got.wantFile("cluster.yaml", "controlPlanes:\n  patches:\n    - patches/all/10-link.controlplane.yaml\n",
		"groups:\n  fast:\n    patches:\n      - patches/all/20-fast.yaml\n", "- patches/worker/30-slots.w3.yaml")
	got.want("w2", "machine.nodeLabels.fast", "c")
	got.want("w3", "machine.nodeLabels.fast", "")
	got.want("w2", "machine.sysctls", "x x x")
}

func TestAnItemIsNamedAsInTheTemplate(t *testing.T) {
	newRepository(t, "all/10-a.yaml.tpl",
		labels(`{{ range $i, $shelf := list .Node.Data.rack }}a{{ $i }}: x{{ $shelf }}{{ end }}`)).
		convert(Options{}).wantFile("patches/all/10-a.yaml", "a0: x${{ node.vars.shelf }}")
}

func TestAPatchForSomeNodesKeepsItsPlaceInTheOrder(t *testing.T) {
	got := newRepository(t,
		"all/10-a.yaml.tpl", `{{ if hasKey .Node.Data "fast" }}`+san("a")+"{{ end }}",
		"all/20-b.yaml", san("b"), "all/30-apart.yaml", labels("a: b"), "worker/10-c.yaml", san("c"),
	).convert(Options{})
	got.want("w1", "machine.certSANs", "a b c")
	got.want("w3", "machine.certSANs", "b c")
	got.wantFile("cluster.yaml", "01-name.yaml\n    - patches/all/30-apart.yaml\n")
}

func TestATemplateThatCannotBeRunStopsAtItsLine(t *testing.T) {
	const tooMuch = "takes too long, or makes too much"
	for _, row := range [][2]string{
		{`{{ env "HOME" }}`, "the result of env is not in the repository"},
		{`{{ expandenv "$HOME" }}`, "the result of expandenv"},
		{`{{ getHostByName "localhost" }}`, "the result of getHostByName"},
		{`{{ now }}`, "the result of now"},
		{`{{ randAlpha 3 }}`, "the result of randAlpha"},
		{`{{ genPrivateKey "rsa" }}`, "the result of genPrivateKey"},
		{`{{ .Node.RuntimeData.Stage }}`, "comes from the running node"},
		{`{{ .Data.missing | default 1 }}`, `for cp1: at <.Data.missing>: map has no entry for key "missing"`},
		{`{{ toYaml .Data }}`, `function "toYaml" not defined`},
		{`{{ upper .Node.Role }}`, "wrong type"},
		{`{{ repeat 9000000000 "x" }}`, tooMuch},
		{`{{ until 9000000000 }}`, tooMuch},
		{`{{ $d := dict }}{{ set $d "d" $d }}`, tooMuch},
		{`{{ $x := "x" }}{{ range 99 }}{{ $x = print $x $x }}{{ end }}`, tooMuch},
		{`{{ $x := list }}{{ range 99 }}{{ $x = list $x $x }}{{ end }}`, tooMuch},
		{`{{ $x := repeat 99999 "x" }}{{ replace "x" $x $x }}`, tooMuch},
		{`{{ .Data.domain }}: [`, ""},
	} {
		t.Run(row[0], func(t *testing.T) {
			newRepository(t, "all/10-a.yaml.tpl", labels("a: "+row[0])).refuse(Options{}, "10-a.yaml.tpl:3: ", row[1])
		})
	}
	for _, endless := range []string{
		`{{ range 9000000000 }}{{ end }}`, `{{ range 99999 }}{{ repeat 999 "x" }}{{ end }}`,
		`{{ define "a" }}{{ if lt (len .) 60 }}{{ template "a" (print . "x") }}` +
			`{{ template "a" (print . "x") }}{{ end }}{{ end }}{{ template "a" "" }}`,
	} {
		newRepository(t, "all/10-a.yaml.tpl", endless).refuse(Options{}, "10-a.yaml.tpl", tooMuch)
	}
}

func TestAMistakeInAResultHasTheTemplatesLine(t *testing.T) {
	newRepository(t, "all/10-a.yaml.tpl", `{{/* one
two */}}
machine:
  certSANs:
  {{- range .Data.servers }}
    - {{ . }}
  {{- end }}
  {{- if true }}
  sysctl: {{ .Data.mtu }}
  {{- end }}
`).refuse(Options{}, "10-a.yaml.tpl:9: ", "sysctl")
}

func TestAMissingValueIsNoted(t *testing.T) {
	r := newRepository(t, "all/10-a.yaml.tpl",
		"machine:\n  nodeAnnotations:\n    a: x{{ index .Node.Data \"fast\" }}\n")
	r.convert(Options{}, "10-a.yaml.tpl:3: a value is missing for w3").
		want("w3", "machine.nodeAnnotations.a", "x<no value>")
}
