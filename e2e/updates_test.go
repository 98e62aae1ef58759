package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// releaseServer stands in for GitHub. Each list starts with a full page of prereleases.
func releaseServer(t *testing.T, altered *atomic.Bool) string {
	tags := map[string]string{
		"siderolabs/talos":            "v1.14.0 v1.13.2 v1.12.10 v1.12.11-beta.0 v1.12.9 v1.12.6",
		"kubernetes/kubernetes":       "v1.35.0 v1.34.3 v1.33.8 v1.33.7",
		"k3s-io/k3s":                  "v1.34.1+k3s1 v1.33.7+k3s10 v1.33.7+k3s2 v1.33.7+k3s1",
		"cilium/cilium":               "v1.20.0 v1.19.5 v1.18.12 v1.18.11",
		"kubernetes-sigs/gateway-api": "v1.6.1 v1.5.1 v1.4.1 v1.3.0",
		"acme/widgets":                "chart-9.9.9 v0.3.4 v0.3.1",
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /api/repos/{owner}/{name}/releases", func(w http.ResponseWriter, r *http.Request) {
		list := slices.Repeat([]map[string]any{{"tag_name": "v1.12.99", "prerelease": true}}, 100)
		if r.URL.Query().Get("page") != "1" {
			list = nil
			for tag := range strings.FieldsSeq(tags[r.PathValue("owner")+"/"+r.PathValue("name")]) {
				list = append(list, map[string]any{"tag_name": tag})
			}
		}
		_ = json.NewEncoder(w).Encode(list)
	})
	routes.HandleFunc("GET /files/", func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasSuffix(path, "/sha256sum-amd64.txt"):
			_, _ = fmt.Fprintf(w, "%064d  k3s\n", 0)
		case strings.HasSuffix(path, "/k3s-images.txt"):
			_, _ = fmt.Fprintln(w, "registry.test/pause:3.6")
		case strings.HasSuffix(path, "page.yaml"):
			_, _ = fmt.Fprint(w, "<html>Sign in</html>")
		case strings.HasSuffix(path, ".yaml"):
			_, _ = fmt.Fprintf(w, "# %s %t\n{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {initContainers: "+
				"[{image: registry.test/widgets:1}]}}", path, altered.Load())
		default:
			http.NotFound(w, r)
		}
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return server.URL
}

const (
	sharedVersions = "\ufeff# Shared.\r\ntalos: {version: \"v1.12.6\", contract: " +
		"v1.12}   # was v1.12.6 at first\r\n\r\n" +
		"vars:\r\n    kubernetes:  &k 1.33.7\r\nkubernetes:\r\n    version: ${{ vars.kubernetes }}\r\n"
	talosSpec = `apiVersion: gitopsctl/v1
kind: Cluster
extends: [../../shared/versions.yaml, ../../shared/mirrors.yaml]
talos: {secrets: secrets.yaml}
defaults: {installDisk: /dev/sda}
nodes: [{name: cp1, address: 127.0.0.1, role: controlplane}]
`
	ciliumFields = "gatewayAPI: {version: v1.3.0}\ncilium:\n  values: {hubble: {relay: {enabled: true}}}\n" +
		"  version: '1.18.11'\n"
	k3sSpec = `apiVersion: gitopsctl/v1
kind: Cluster
extends: [../../shared/mirrors.yaml]
k3s:
  version: v1.33.7+k3s1
  secrets: secrets.yaml
manifests:
  - name: widgets
    url: https://github.com/acme/widgets/releases/download/v0.3.1/widgets-0.3.1.yaml
nodes: [{name: server1, address: 127.0.0.1, role: controlplane, ssh: {user: core}}]
`
)

// pinnedFleet has two Talos clusters that share their versions, and a K3s cluster.
func pinnedFleet(t *testing.T) (sh shell, altered *atomic.Bool) {
	sh, altered = newShell(t, t.TempDir()), new(atomic.Bool)
	sh.write(t, "shared/mirrors.yaml",
		fmt.Sprintf("mirrors:\n  https://github.com: %s/files\n  https://api.github.com: %[1]s/api\n",
			releaseServer(t, altered)))
	sh.write(t, "shared/versions.yaml", sharedVersions)
	sh.write(t, "clusters/a/cluster.yaml", talosSpec)
	sh.write(t, "clusters/b/cluster.yaml", talosSpec+ciliumFields)
	sh.startProgram(t, "talosctl", "gen", "secrets", "--output-file", "clusters/a/secrets.yaml").wait(t).wantCode(t, 0)
	sh.write(t, "clusters/b/secrets.yaml", sh.read(t, "clusters/a/secrets.yaml"))
	sh.write(t, "clusters/edge/cluster.yaml", k3sSpec)
	sh.write(t, "clusters/edge/secrets.yaml", "token: a-long-enough-token\n")
	return sh, altered
}

func (s shell) wantFile(t *testing.T, name, original string, replacements ...string) {
	t.Helper()
	if got, want := s.read(t, name), strings.NewReplacer(replacements...).Replace(original); got != want {
		t.Fatalf("%s is\n%q\nwant\n%q", name, got, want)
	}
}

func TestBump(t *testing.T) {
	t.Parallel()
	sh, _ := pinnedFleet(t)
	sh.run(t, "bump", "--check").wantCode(t, 1).wantText(t, "shared/versions.yaml:2: Talos v1.12.6 to v1.12.10 (a, b)")
	sh.wantFile(t, "shared/versions.yaml", sharedVersions)

	// Cluster b is not asked for, yet its Cilium holds the shared Kubernetes back.
	sh.run(t, "bump", "--check", "--minor", "a").wantCode(t, 1).wantText(t,
		"Kubernetes v1.34.3 is held back: in b, Cilium 1.18 is tested with")
	sh.run(t, "bump", "--check", "--minor", "edge").wantText(t, "apply v1.33.7+k3s10 first")

	sh.ok(t, "bump").wantText(t, "shared/versions.yaml:5: Kubernetes v1.33.7 to v1.33.8 (a, b)\n"+
		"clusters/b/cluster.yaml:10: Cilium v1.18.11 to v1.18.12 (b)\n")
	sh.wantFile(t, "shared/versions.yaml", sharedVersions, `"v1.12.6"`, `"v1.12.10"`, "1.33.7", "1.33.8")
	sh.wantFile(t, "clusters/b/cluster.yaml", talosSpec+ciliumFields, "1.18.11", "1.18.12")
	sh.wantFile(t, "clusters/edge/cluster.yaml", k3sSpec, "k3s1", "k3s10", "0.3.1", "0.3.4")
	sh.ok(t, "lock", "--check")
	sh.ok(t, "bump", "--check").wantText(t, "Nothing to bump")

	sh.ok(t, "bump", "--minor", "b")
	sh.wantFile(t, "shared/versions.yaml", sharedVersions, `"v1.12.6"`, `"v1.13.2"`, "1.33.7", "1.34.3")
	sh.wantFile(t, "clusters/b/cluster.yaml", talosSpec+ciliumFields, "1.18.11", "1.19.5", "v1.3.0", "v1.4.1")
	sh.run(t, "bump", "--minor", "--check", "b").wantText(t, "Gateway API v1.5.1 is held back",
		"Cilium v1.20.0 is held back")

	// A release whose file cannot be locked changes nothing.
	broken := strings.Replace(k3sSpec, "0.3.1.yaml", "page.yaml", 1)
	sh.write(t, "clusters/edge/cluster.yaml", broken)
	sh.run(t, "bump", "edge").wantCode(t, 2).wantText(t, "HTML page", "no file was changed")
	sh.wantFile(t, "clusters/edge/cluster.yaml", broken)
}

func TestLockAndArtifacts(t *testing.T) {
	t.Parallel()
	sh, altered := pinnedFleet(t)
	sh.ok(t, "artifacts").wantText(t,
		"a  image    ghcr.io/siderolabs/installer:v1.12.6\n", "a  image    registry.k8s.io/kube-proxy:v1.33.7\n",
		"b  image    quay.io/cilium/hubble-relay:v1.18.11\n", "b  image    quay.io/cilium/cilium-cli:v0.19.7\n",
		"b  file     https://github.com/kubernetes-sigs/gateway-api/releases/download/v1.3.0/standard-install.yaml\n",
		"b  unknown  the tag of quay.io/cilium/cilium-envoy", "a  unknown  the images that Talos v1.12.6 chooses",
		"edge  file     https://github.com/k3s-io/k3s/releases/download/v1.33.7%2Bk3s1/k3s-arm64\n",
		"edge  unknown  the images of manifest widgets: run with --fetch")
	sh.ok(t, "artifacts", "--fetch", "--format", "json", "edge").wantText(t, `"registry.test/widgets:1"`,
		`"registry.test/pause:3.6"`, `"unknown": []`)

	sh.run(t, "lock", "--check").wantCode(t, 1)
	sh.ok(t, "lock").wantText(t, "b: locked https://github.com/kubernetes-sigs/gateway-api/", "sha256sum-amd64.txt")
	locked := sh.read(t, "clusters/edge/gitopsctl.lock")
	sh.ok(t, "lock").wantText(t, "Every remote input is locked")
	altered.Store(true)
	sh.run(t, "lock", "--check").wantCode(t, 1).wantText(t, "edge: changed https://github.com/acme/widgets/")
	sh.wantFile(t, "clusters/edge/gitopsctl.lock", locked)
}

// renovateFinds runs the preset's patterns, which are RE2 there as here, over a file.
func renovateFinds(t *testing.T, name, text string) (found []string) {
	var preset struct {
		CustomManagers []struct {
			ManagerFilePatterns, MatchStrings []string
			DepNameTemplate                   string
		}
	}
	content, err := os.ReadFile("../renovate/default.json")
	check(t, err)
	check(t, json.Unmarshal(content, &preset))
	for _, manager := range preset.CustomManagers {
		if !regexp.MustCompile(strings.Trim(manager.ManagerFilePatterns[0], "/")).MatchString(name) {
			continue
		}
		for _, source := range manager.MatchStrings {
			pattern := regexp.MustCompile(source)
			for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
				found = append(found, manager.DepNameTemplate+
					string(pattern.ExpandString(nil, "${depName} ${currentValue}", text, match)))
			}
		}
	}
	return found
}

func TestRenovateFindsTheExamplesVersions(t *testing.T) {
	t.Parallel()
	examples := os.DirFS("../examples")
	folders, err := clusters.List(examples)
	if err != nil || len(folders) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, folder := range folders {
		c, err := clusters.Load(examples, folder, clusters.Options{Offline: true})
		check(t, err)
		var found, want []string
		for _, name := range c.Files {
			text, _ := fs.ReadFile(examples, name)
			found = append(found, renovateFinds(t, name, string(text))...)
		}
		if c.Talos != nil {
			want = append(want, "siderolabs/talos "+c.Talos.Version[1:],
				"kubernetes/kubernetes "+c.Kubernetes.Version[1:])
		} else {
			want = append(want, "k3s-io/k3s "+c.K3s.Version[1:])
		}
		if c.Cilium != nil {
			want = append(want, "cilium/cilium "+c.Cilium.Version,
				"kubernetes-sigs/gateway-api "+c.GatewayAPI.Version[1:])
		}
		for _, m := range c.Manifests {
			if parts := strings.Split(m.URL, "/"); m.URL != "" {
				want = append(want, parts[3]+"/"+parts[4]+" "+parts[7][1:])
			}
		}
		if slices.Sort(found); !slices.Equal(found, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s: found %q, want %q", folder, found, want)
		}
	}
}

func TestRenovatePatterns(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"talos:\n  contract: v1.12\n  # version: v1.1.1\n\n  version: 'v1.12.6' # pinned\n": "siderolabs/talos 1.12.6",
		"\ufefftalos:\r\n    contract: v1.12.0\r\n    version: 1.12.6\r\n":                  "siderolabs/talos 1.12.6",
		"talos: {contract: v1.12, version: &v v1.12.6}":                                     "siderolabs/talos 1.12.6",
		"talos:\n  contract: v1.12.0\nother:\n  version: v1.2.3\n":                          "",
		"talos:\n  version: v1.13.0-beta.1\n":                                               "",
		"cilium:\n  values:\n    version: 9.9.9\n  cliVersion: v0.19.7\n  version: 1.18.11": "cilium/cilium 1.18.11",
		"cilium:\n  values:\n    version: 9.9.9\n":                                          "",
		"cilium: {values: {a: 1, version: 9.9.9}, version: 1.18.11}":                        "cilium/cilium 1.18.11",
		"- {name: a, url: https://raw.githubusercontent.com/acme/a/v3.29.1/all.yaml}":       "acme/a 3.29.1",
		"  url: https://raw.githubusercontent.com/acme/a/main/all.yaml":                     "",
	} {
		if got := strings.Join(renovateFinds(t, "clusters/a/cluster.yaml", text), ", "); got != want {
			t.Errorf("%s: found %q, want %q", strconv.Quote(text), got, want)
		}
	}
}
