package redact

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

func TestEncodings(t *testing.T) {
	const secret = `p@ss "w0rd"/<+'`
	r := New(secret)
	texts := []string{
		secret, strconv.Quote(secret), url.QueryEscape(secret), url.PathEscape(secret), fmt.Sprintf("%x", secret),
	}
	for _, prefix := range []string{"", "a", "ab"} {
		texts = append(texts, base64.StdEncoding.EncodeToString([]byte(prefix+secret+"tail")))
	}
	for _, text := range texts {
		if got := r.Text("(" + text + ")"); !r.Holds(text) || !strings.Contains(got, Mask) || r.Holds(got) {
			t.Errorf("%s becomes %s", text, got)
		}
	}
}

func TestText(t *testing.T) {
	const body = "MC4CAQAwBQYDK2VwBCIEIA"
	pem := base64.StdEncoding.EncodeToString([]byte("-----BEGIN X-----\n" + body + "\n-----END X-----\n"))
	r := New("", "1", "eth0", "true", "abcdefgh", "efghijkl", pem)
	for text, want := range map[string]string{
		"1":                            Mask,
		"step 1 is true":               "step 1 is true",
		"eth0 and veth01":              Mask + " and veth01",
		"xabcdefghijklx":               "x" + Mask + "x",
		"key:\n  " + body:              "key:\n  " + Mask,
		`Get "https://u:p@h/a?t=x": !`: `Get "https://[redacted]@h/a?[redacted]": !`,
		"oci://h/image@sha256:00":      "oci://h/image@sha256:00",
	} {
		if got := r.Text(text); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}

func TestErrorKeepsItsCause(t *testing.T) {
	err := New("hunter22").Error(fmt.Errorf("sending hunter22: %w", io.EOF))
	if err.Error() != "sending "+Mask+": EOF" || !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
	var none *Redactor
	if none.Error(nil) != nil || none.Holds("x") || none.Text("x") != "x" {
		t.Error("a nil Redactor knows secrets")
	}
}

func TestGuesses(t *testing.T) {
	for _, name := range strings.Fields(
		"token agent-token DB_PASS etcd-s3-secret-key privateKey TS_AUTHKEY Authorization apiKey key") {
		if !Name(name) {
			t.Errorf("%s is not taken for a secret", name)
		}
	}
	for _, name := range strings.Fields(
		"max-pods secretName publicKey topologyKey token-file authorization-mode bypass keyboard") {
		if Name(name) {
			t.Errorf("%s is taken for a secret", name)
		}
	}
	for text, want := range map[string]bool{
		"--token=x": true, "run --password x": true, `{"apiKey": "x"}`: true, "Bearer x": true,
		"ghcr.io/external-secrets:v1": false, "a=b": false, "https://secrets:8200/v1": false,
	} {
		if Likely(text) != want {
			t.Errorf("Likely(%q) is not %v", text, want)
		}
	}
}
