package talhelper

import (
	"strings"
	"testing"
)

func TestRenovateCommentsStandAboveTheirVersions(t *testing.T) {
	m := newMigration(t, `cniConfig:
  name: custom
  urls:
    # renovate: depName=cni
    - https://example.com/v3.2.1/cni.yaml
patches:
  - "@./kubelet.yaml"
  - |-
    machine:
      nodeLabels:
        agent: ${agent}
        # renovate: depName=inline
        tool: v4.0.0
`)
	m.replace(t, "old/talconfig.yaml", "v1.12.6", "v1.12.6 # renovate: depName=talos")
	m.replace(t, "old/talconfig.yaml", "v1.34.3", "${k8s}")
	m.write(t, "old/talenv.yaml", strings.ReplaceAll(`---
# renovate: depName=kubernetes
k8s: 1.34.3
# renovate: depName=unused
idle: v2.0.0
agent: "v2.0.0" # renovate: depName=agent
`, "\n", "\r\n"))
	m.write(t, "old/kubelet.yaml", `machine:
  kubelet:
    # renovate: depName=kubelet
    image: example.com/kubelet:v1.34.3
`)
	all := m.convert(t, Options{},
		`talenv.yaml:4: "# renovate: depName=unused" is not carried over`,
		`kubelet.yaml:3: "# renovate: depName=kubelet" is not carried over: its version is now kubernetes.version`)
	wantTexts(t, strings.Join(strings.Fields(strings.ReplaceAll(all, "\n", "|")), " "), []string{
		"# renovate: depName=talos| version: v1.12.6|",
		"# renovate: depName=kubernetes| version: v1.34.3|",
		"# renovate: depName=agent| agent: v2.0.0|",
		"# renovate: depName=cni| - https://example.com/v3.2.1/cni.yaml|",
		"# renovate: depName=inline| tool: v4.0.0|",
	})
	if got := strings.Count(all, "# renovate:"); got != 7 {
		t.Errorf("the seven comments appear %d times in:\n%s", got, all)
	}
}

func TestARenovateCommentFollowsAnImagesVersionToItsField(t *testing.T) {
	m := newMigration(t, `patches:
  - |-
    machine:
      kubelet:
        # renovate: depName=kubelet
        image: example.com/kubelet:v1.34.3
`)
	m.convert(t, Options{})
	m.wantOnce(t, "clusters/new/cluster.yaml", "renovate", "  # renovate: depName=kubelet\n  version: v1.34.3\n")
}
