package forge

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func sum(key, text string) []byte {
	h := hmac.New(sha256.New, []byte(key))
	h.Write([]byte(text))
	return h.Sum(nil)
}

func TestWebhook(t *testing.T) {
	const key = "0123456789abcdef0123456789abcdef"
	schemes := map[string]struct {
		kind   Kind
		secret string
		sign   func(h http.Header, key, body string)
	}{
		"gitea": {
			Gitea, key, func(h http.Header, key, body string) {
				h.Set("X-Gitea-Signature", hex.EncodeToString(sum(key, body)))
			},
		},
		"forgejo": {Forgejo, key, func(h http.Header, key, body string) {
			h.Set("X-Forgejo-Signature", hex.EncodeToString(sum(key, body)))
		}},
		"github": {GitHub, key, func(h http.Header, key, body string) {
			h.Set("X-Hub-Signature-256", "sha256="+hex.EncodeToString(sum(key, body)))
		}},
		"gitlab token": {GitLab, key, func(h http.Header, key, _ string) { h.Set("X-Gitlab-Token", key) }},
		"gitlab signature": {GitLab, "whsec_" + base64.StdEncoding.EncodeToString([]byte(key)),
			func(h http.Header, key, body string) {
				h.Set("Webhook-Id", "7")
				h.Set("Webhook-Timestamp", "9")
				h.Set("Webhook-Signature", "v1,old v1,"+base64.StdEncoding.EncodeToString(sum(key, "7.9."+body)))
			}},
	}
	const opened = `{"repository": {"full_name": "O/R"}, "pull_request": {"number": 3}}`
	deliveries := []struct {
		name, key, body string
		status          int
		want            []Event
	}{
		{"a pull request", key, opened, 202, []Event{{PullRequest: 3}}},
		{"a push", key, `{"before": "a", "after": "b"}`, 202, []Event{{Push: true, Before: "a"}}},
		{
			"an edit", key, `{"action": "edited", "issue": {"number": 3, "pull_request": {}}, "comment": {"id": 8}}`,
			202, []Event{{PullRequest: 3, EditedComment: 8}},
		},
		{"another repository", key, strings.Replace(opened, "O/R", "o/other", 1), 202, nil},
		{"a wrong key", "guess", opened, 401, nil},
		{"an empty key", "", opened, 401, nil},
		{"a malformed payload", key, "payload=%7B", 400, nil},
		{"an oversized body", key, opened + strings.Repeat(" ", MaxWebhookBytes), 413, nil},
	}
	for name, scheme := range schemes {
		if _, err := Webhook(scheme.kind, "o/r", " \n", nil); err == nil {
			t.Errorf("%s: an empty secret was accepted", name)
		}
		for _, d := range deliveries {
			var got []Event
			handler, err := Webhook(scheme.kind, "o/r", scheme.secret, func(e Event) { got = append(got, e) })
			if err != nil {
				t.Fatal(err)
			}
			request, recorder := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(d.body)),
				httptest.NewRecorder()
			scheme.sign(request.Header, d.key, d.body)
			handler.ServeHTTP(recorder, request)
			if recorder.Code != d.status || !slices.Equal(got, d.want) {
				t.Errorf("%s, %s: got %d and %v, want %d and %v", name, d.name, recorder.Code, got, d.status, d.want)
			}
		}
	}
}

func TestGitHubAPI(t *testing.T) {
	for address, want := range map[string]string{
		"https://github.com":              "https://api.github.com",
		"https://api.github.com":          "https://api.github.com",
		"https://tenant.ghe.com":          "https://api.tenant.ghe.com",
		"https://git.example.test":        "https://git.example.test/api/v3",
		"https://git.example.test/api/v3": "https://git.example.test/api/v3",
	} {
		if got := githubAPI(address); got != want {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}
