package bump

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
)

// bumpSpec bumps one cluster, in whose lines {OLD>NEW} marks what must change. It returns what the bump says.
func bumpSpec(t *testing.T, minor bool, lines string) (said string) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var list []release
		tags := "v1.32.10+k3s1 v1.32.1+k3s1 v1.33.5+k3s1 v1.33.1+k3s1 v1.34.1+k3s1"
		for tag := range strings.FieldsSeq(tags) {
			list = append(list, release{Tag: tag})
		}
		_ = json.NewEncoder(w).Encode(list)
	}))
	defer server.Close()
	const name = "clusters/a/cluster.yaml"
	text := fmt.Sprintf("%s\napiVersion: gitopsctl/v1\nkind: Cluster\nextends: base.yaml\n"+
		"mirrors: {'https://api.github.com': '%s'}\n", lines, server.URL)
	marks := regexp.MustCompile(`\{([\d.]+)>([\d.]+)\}`)
	before, want := marks.ReplaceAllString(text, "$1"), marks.ReplaceAllString(text, "$2")
	result, err := Fleet(t.Context(), fstest.MapFS{
		name:                    {Data: []byte(before)},
		"clusters/a/token.yaml": {Data: []byte("token: abcdefgh")},
		"clusters/a/base.yaml": {Data: []byte(`k3s: {secrets: token.yaml}
vip: {address: 192.0.2.10}
groups: {a: {}, b: {}}
nodes:
  - {name: s1, address: 192.0.2.1, role: controlplane, groups: [a]}
  - {name: s2, address: 192.0.2.2, role: controlplane, groups: [b]}
  - {name: w1, address: 192.0.2.3, role: worker}`)},
	}, []string{"a"}, Options{Minor: minor})
	if err != nil {
		t.Fatal(err)
	}
	got := before
	if content, changed := result.Files[name]; changed {
		got = string(content)
	}
	if got != want {
		t.Errorf("got\n%s\nwant\n%s\nwith the notes %q", got, want, result.Notes)
	}
	for _, m := range result.Moves {
		said += fmt.Sprintf("%d: %s %s to %s %s\n", m.Position.Line, m.Name, m.From, m.To, m.Clusters)
	}
	return strings.ReplaceAll(said+strings.Join(result.Notes, "\n"), name+":", "")
}

func TestANodesOwnVersion(t *testing.T) {
	const patch = "k3s: {version: v1.32.{0>10}+k3s1}\n"
	for name, c := range map[string]struct {
		minor       bool
		lines, says string
	}{
		"a canary takes its minor's patches, and no further minor": {
			minor: true, lines: patch + "groups: {a: {k3sVersion: v1.33.{1>5}+k3s1}}",
			says: "2: k3sVersion v1.33.1+k3s1 to v1.33.5+k3s1 [a]",
		},
		"one that would be passed moves along": {
			lines: patch + "workers: {k3sVersion: 1.32.{1>10}+k3s1}",
			says:  "2: k3sVersion is now the same as k3s.version, and can be removed",
		},
		"to a new minor too, in one move": {
			minor: true,
			lines: "k3s: {version: v1.{32.10>33.5}+k3s1}\ncontrolPlanes: {k3sVersion: v1.{32.10>33.5}+k3s1}",
			says:  "2: k3sVersion v1.32.10+k3s1 to v1.33.5+k3s1 [a]",
		},
		"one that is behind stays": {
			lines: patch + "workers: {k3sVersion: v1.31.4+k3s1}",
			says:  "2: k3sVersion v1.31.4+k3s1 is not moved: it holds nodes behind k3s.version v1.32.10+k3s1",
		},
		"several on one line": {
			lines: patch + "groups: {a: {k3sVersion: v1.32.{1>10}+k3s1}, b: {k3sVersion: v1.32.{1>10}+k3s1}}",
		},
		"through a node's vars": {
			lines: patch + "workers: {k3sVersion: '${{ node.vars.k3s }}'}\ndefaults: {vars: {k3s: v1.32.{1>10}+k3s1}}",
			says:  "3: k3sVersion v1.32.1+k3s1 to v1.32.10+k3s1 [a]",
		},
		"one that cannot move holds the cluster's back": {
			lines: "k3s: {version: v1.32.0+k3s1}\nvars: {p: 0}\nworkers: {k3sVersion: 'v1.32.${{ vars.p }}+k3s1'}",
			says:  "1: K3s v1.32.10+k3s1 is held back: in a, w1 would stay behind, since its version at 3 cannot",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if said := bumpSpec(t, c.minor, c.lines); !strings.Contains(said, c.says) {
				t.Errorf("want %q in:\n%s", c.says, said)
			}
		})
	}
}
