package rotate_test

import (
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/rotate"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

func loadK3s(secrets string) (*clusters.Cluster, error) {
	return loadK3sWith(secrets, clusters.Options{})
}

func loadK3sWith(secrets string, options clusters.Options) (*clusters.Cluster, error) {
	return clusters.Load(fstest.MapFS{
		"clusters/a/secrets.yaml": {Data: []byte(secrets)},
		"clusters/a/cluster.yaml": {Data: []byte(`apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.33.7+k3s1, secrets: secrets.yaml}
nodes: [{name: cp1, address: 127.0.0.11, role: controlplane}]
`)},
	}, "a", options)
}

func rotateK3s(t *testing.T, secrets string, kinds ...string) (string, *clusters.Cluster) {
	t.Helper()
	for _, what := range kinds {
		rotated, err := rotate.K3s.Text([]byte(secrets), what)
		if err != nil {
			t.Fatal(err)
		}
		secrets = string(rotated)
	}
	c, err := loadK3s(secrets)
	if err != nil {
		t.Fatal(err)
	}
	return secrets, c
}

func TestK3sTokensKeepWhatTheyReplace(t *testing.T) {
	_, c := rotateK3s(t, "token: 0123\r\nagentToken: for-agents\r\n", "tokens", "Tokens")
	k, seen := c.K3s, map[string]bool{}
	if len(k.Previous) != 2 || k.Previous[1] != (clusters.PreviousK3sSecrets{Token: "0123", AgentToken: "for-agents"}) {
		t.Fatalf("got %+v", k.Previous)
	}
	for _, token := range []string{k.Token, k.AgentToken, k.Previous[0].Token, k.Previous[0].AgentToken} {
		if len(token) != 64 || seen[token] {
			t.Errorf("got the token %q", token)
		}
		seen[token] = true
	}
	if _, c := rotateK3s(t, "token: only", "tokens"); c.K3s.AgentToken != "" || c.K3s.Authorities != nil {
		t.Errorf("got %+v", c.K3s)
	}
}

func TestK3sAuthoritiesKeepWhatTheyReplace(t *testing.T) {
	text, first := rotateK3s(t, "token: K10"+strings.Repeat("a", 64)+"::server:password\n", "kubernetes-ca")
	if first.K3s.Authorities == nil || len(first.K3s.Previous) != 0 {
		t.Fatalf("got %+v", first.K3s)
	}
	rendered, err := machineconfig.Render(first)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range rendered.Nodes[0].Files {
		if strings.HasSuffix(file.Path, "/token") && string(file.Content) != "password\n" {
			t.Errorf("the token still names the former authority: %s", file.Content)
		}
	}
	_, second := rotateK3s(t, text, "certificates")
	k := second.K3s
	if *k.Previous[0].Authorities != *first.K3s.Authorities || *k.Authorities == *first.K3s.Authorities {
		t.Errorf("got %+v", k)
	}
}

func TestK3sHasNoTalosCA(t *testing.T) {
	_, err := rotate.K3s.Text([]byte("token: a"), "talos-ca")
	if err == nil || !strings.Contains(err.Error(), "a K3s cluster has none") {
		t.Errorf("got %v", err)
	}
}

func TestDamagedK3sSecretsAreRefusedWithoutAQuote(t *testing.T) {
	text, _ := rotateK3s(t, "token: a\n", "kubernetes-ca")
	swap := func(a, b string) string { return strings.NewReplacer(a, b, b, a).Replace(text) }
	for secrets, want := range map[string]string{
		"token: a\nprevious: [{hunter2: b}]":                  "unknown key",
		"token: a\nauthorities: {server: {hunter2: b}}":       "unknown key",
		"token: a\nprevious: hunter2":                         "previous must be a list",
		"token: a\nprevious: [{authorities: {}}]":             "authorities.server is not",
		swap("crt:", "key:"):                                  "authorities.etcdPeer is not",
		regexp.MustCompile(`RSA`).ReplaceAllString(text, "X"): "authorities.serviceAccountKey is not",
	} {
		_, err := loadK3s(secrets)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "secrets.yaml:") ||
			strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "BEGIN") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
