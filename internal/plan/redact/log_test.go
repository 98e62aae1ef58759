package redact

import (
	"encoding/pem"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLogKeepsWhatExplainsAFailure(t *testing.T) {
	for _, line := range []string{
		"Error: unknown flag: --bogus",
		"Error: unknown flag: --token-bogus",
		"failed to get secret foo: not found",
		"failed to get the token: connection refused",
		"--token is required",
		`Error: invalid argument "many" for "--max-pods" flag: strconv.ParseInt: parsing "many": invalid syntax`,
		"Running --enable-bootstrap-token-auth=true --tls-private-key-file=/system/secrets/kubernetes/apiserver.key",
		"pulling example.org/external-secrets:v1@sha256:" + strings.Repeat("0f", 32),
		"open /var/lib/rancher/k3s/server/tls/etcd/serverclient/certificates: no such file",
		"starting ValidatingAdmissionPolicyBindingStatusController",
		`failed to fetch oauth token: 401 Unauthorized`,
		`failed to validate token: token CA hash does not match`,
		`may require authorization: server message: insufficient_scope`,
		`error reading private key: data does not contain a valid RSA or ECDSA private key`,
		`error loading server.key: asn1: structure error`,
		`secret "hubble-certs" not found, and unable to transform key "/registry/secrets/a/b"`,
		`Env:[]EnvVar{EnvVar{Name:PORT,Value:80,ValueFrom:nil,},EnvVar{Name:TOKEN,Value:,ValueFrom:nil,},}`,
		`issuer.url: Invalid value: "http://example.org": must be https`,
		"flag provided but not defined: -bogus-token",
		"",
	} {
		if got := New("unrelated").Log([]string{line}); got[0] != line {
			t.Errorf("%q became %q", line, got[0])
		}
	}
}

func TestLogMasksTheValueAlone(t *testing.T) {
	// A known secret that spells a name must not hide that name from the guess.
	r := New("known-value", "passphrase")
	key := []byte("key")
	digests, _ := New("retired-value").Digests(key, nil)
	r.Recall(Past{Key: key, Digests: digests})
	for line, want := range map[string]string{
		"bad known-value and retired-value here":    "bad # and # here",
		"passphrase=abc next":                       "#=# next",
		"GET https://me:pw@host/x?sig=1 failed":     "GET https://#@host/x?# failed",
		"run --token abc --v=2":                     "run --token # --v=2",
		"run --token=abc --v=2":                     "run --token=# --v=2",
		`FLAG: --oidc-client-secret="a \" b" next`:  `FLAG: --oidc-client-secret="#" next`,
		`args ["--token","abc","--v"]`:              `args ["--token","#","--v"]`,
		`{"password":"a b","user":"me"}`:            `{"password":"#","user":"me"}`,
		`msg="got {\"password\":\"a b\"}" n=1`:      `msg="got {\"password\":\"#\"}" n=1`,
		`msg="with K3S_TOKEN=abc" n=1`:              `msg="with K3S_TOKEN=#" n=1`,
		`config {Keys:[a b] Port:1}`:                `config {Keys:# Port:1}`,
		`password="never closed`:                    `password="#`,
		"using password: hunter2 for me":            "using password: # for me",
		"  - password: two words":                   "  - password: #",
		"sent Authorization: Basic bWU6cHc= to it":  "sent Authorization: # to it",
		"sent Bearer abc.def to it":                 "sent # to it",
		"got eyJhbGciOiJ9.eyJzdWIifQ.c2ln-_ back":   "got # back",
		"joining with abc123.0123456789abcdef now":  "joining with # now",
		"K10" + strings.Repeat("a", 64) + "::s:p x": "# x",
		`put {"data":{"a":"Yg=="},"kind":"Secret"}`: `put {"data":#`,
		"k3s agent -token abc -v 2":                 "k3s agent -token # -v 2",
		"sent Authorization: Token abc to it":       "sent Authorization: # to it",
		`the token "abc" is not valid`:              `the token "#" is not valid`,
		"    client-key-data: abc":                  "    client-key-data: #",

		`EnvVar{Name:DB_PASSWORD,Value:a, b,ValueFrom:nil,},`: `EnvVar{Name:DB_PASSWORD,Value:#,ValueFrom:nil,},`,
		`[{"name":"API_TOKEN","value":"a b"}]`:                `[{"name":"API_TOKEN","value":"#"}]`,
		`e="{\"name\":\"API_TOKEN\",\"value\":\"a\"}"`:        `e="{\"name\":\"API_TOKEN\",\"value\":\"#\"}"`,
		`e="k[0].secret: Invalid value: \"a b\": short"`:      `e="k[0].secret: Invalid value: \"#\": short"`,

		`invalid argument "a b" for "--token" flag: parsing "a b": bad`: `invalid argument "#" for "--token" flag: ` +
			`parsing "#": bad`,
		`a "-----BEGIN EC PRIVATE KEY-----\nYQ==\n-----END EC PRIVATE KEY-----" b`: `a "-----BEGIN EC PRIVATE ` +
			`KEY-----#-----END EC PRIVATE KEY-----" b`,
	} {
		if got := r.Log([]string{line})[0]; got != strings.ReplaceAll(want, "#", Mask) {
			t.Errorf("%s\nbecame %s\nwant   %s", line, got, want)
		}
	}
}

func TestLogMasksAValueOnTheLinesBelow(t *testing.T) {
	got := (*Redactor)(nil).Log([]string{"auth:", "  user: me", "  word: two", "port: 1"})
	if want := "auth:|  [redacted]|  [redacted]|port: 1"; strings.Join(got, "|") != want {
		t.Errorf("got %q", got)
	}
}

func TestLogMasksAKeyWhereverTheTailBegins(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for size := 100; size < 200; size++ {
		der := make([]byte, size)
		_, _ = random.Read(der)
		block := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
		key := strings.Split(strings.TrimSpace(string(block)), "\n")
		for _, prefix := range []string{"", "    ", "Jan 02 03:04:05 k3s[7]: "} {
			for from := range key {
				var lines []string
				for _, line := range key[from:] {
					lines = append(lines, prefix+line+"\r")
				}
				got := strings.Join(New().Log(append(lines, "Error: it failed")), "\n")
				for _, line := range key[1 : len(key)-1] {
					if strings.Contains(got, line) || !strings.HasSuffix(got, "\nError: it failed") {
						t.Fatalf("from line %d of a key of %d bytes:\n%s", from, size, got)
					}
				}
			}
		}
	}
}

func TestLogMasksBeforeItCuts(t *testing.T) {
	const secret = "zzzzzz-a-long-secret"
	for pad := 980; pad < 1010; pad++ {
		got := New(secret).Log([]string{"." + strings.Repeat("é", pad) + secret + strings.Repeat(" x", 50)})[0]
		if strings.Contains(got, "z") || len(got) > 2003 || !utf8.ValidString(got) || !strings.HasSuffix(got, "…") {
			t.Fatalf("%d bytes that end in %q", len(got), got[len(got)-30:])
		}
	}
}
