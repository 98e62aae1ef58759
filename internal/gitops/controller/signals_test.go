package controller

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
)

func secretFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "secret")
	check(t, os.WriteFile(path, []byte(content+"\r\n"), 0o600))
	return path
}

func TestFailuresAndNewDriftAreAnnouncedOnce(t *testing.T) {
	t.Parallel()
	notes := make(chan notification, 100)
	var requests atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var note notification
		if requests.Add(1) == 1 || json.NewDecoder(r.Body).Decode(&note) != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		notes <- note
	}))
	defer receiver.Close()
	gone := httptest.NewServer(nil)
	gone.Close()

	w := newWorld(t, "lab")
	c := w.serve(Config{DriftInterval: often, PublicURL: "https://fleet.example.test/",
		Notifications: []notificationConfig{
			{URLFile: secretFile(t, gone.URL+"/marker-of-the-hook")}, {URL: receiver.URL},
		}})
	expect := func(event, text string) {
		t.Helper()
		w.await("a notification", func() bool { return len(notes) > 0 })
		note := <-notes
		wantText(t, note.Event+" "+note.URL+" "+note.Text, event+" https://fleet.example.test/clusters/lab ", text)
	}
	c.awaitState("lab", status.InSync)

	for _, node := range []int{1, 0} {
		w.with("lab", func(s *standIn) { s.live[node], s.drifted = "by hand", true })
		expect("drift", fmt.Sprintf("outside git: n%d\n", node))
		w.awaitChecks("lab")
	}
	c.wantMetrics(`gitopsctl_cluster_drift{cluster="lab"} 1`,
		`gitopsctl_cluster_state{cluster="lab",state="drifted"} 1`)
	w.with("lab", func(s *standIn) { s.live, s.drifted = [2]string{"1", "1"}, false })

	w.spec("lab", "labels: {release: bad}")
	w.commit()
	expect("failure", "the node &lt;did not&gt; come back")
	w.awaitChecks("lab")

	w.spec("lab", "lables: {}")
	w.commit()
	expect("failure", "lables")
	c.stop()
	if len(notes) > 0 {
		t.Errorf("one notification too many: %+v", <-notes)
	}
	wantText(t, w.logged(), "notification not delivered")
	if strings.Contains(w.logged(), "marker-of-the-hook") {
		t.Errorf("a receiver's URL is in the log:\n%s", w.logged())
	}
}

func TestWhoMaySeeThePage(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab")
	token := pageConfig{TokenFile: secretFile(t, "sesame")}
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:sesame"))
	for name, test := range map[string]struct {
		listen, host string
		page         pageConfig
		headers      []string
		want         int
	}{
		"loopback":               {want: 200},
		"loopback by name":       {listen: "localhost:1", host: "[::1]:1", want: 200},
		"a rebound name":         {host: "site.example.test", want: 403},
		"a proxy":                {headers: []string{"X-Forwarded-For", "192.0.2.1"}, want: 403},
		"all addresses":          {listen: ":1", want: 403},
		"all addresses, spelled": {listen: "0.0.0.0:1", want: 403},
		"an address of its own":  {listen: ":1", page: pageConfig{Listen: "127.0.0.1:2"}, want: 404},
		"public":                 {listen: ":1", host: "site.example.test", page: pageConfig{Public: true}, want: 200},
		"no token":               {listen: ":1", page: token, want: 401},
		"no token on loopback":   {page: token, want: 401},
		"a wrong token": {
			listen: ":1", page: token, headers: []string{"Authorization", "Bearer sesam"}, want: 401,
		},
		"a bearer token": {
			listen: ":1", page: token, headers: []string{"Authorization", "Bearer sesame"}, want: 200,
		},
		"a password": {listen: ":1", page: token, headers: []string{"Authorization", basic}, want: 200},
	} {
		// The controller is not run, so nothing listens.
		c, err := New(Config{Repo: w.dir, DataDir: t.TempDir(), Listen: test.listen, StatusPage: test.page},
			slog.New(slog.DiscardHandler))
		check(t, err)
		base := "http://" + cmp.Or(test.host, "127.0.0.1:1")
		for path, want := range map[string]int{
			"/": test.want, "/api/fleet": test.want, "/healthz": 200, "/metrics": 200, "/readyz": 503,
		} {
			if got, body := (running{Controller: c}).ask("GET", base+path, "", test.headers...); got != want {
				t.Errorf("%s: %s answers %d, want %d: %.200s", name, path, got, want, body)
			}
		}
	}
}

func TestAFloodOfWebhooksAndSlowClientsHoldNothingUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab")
	// With this interval, only a webhook brings a commit in.
	c := w.serve(Config{
		Interval: time.Hour, Webhook: &webhookConfig{Forge: "github", SecretFile: secretFile(t, "sesame")},
	})
	c.awaitState("lab", status.InSync)
	address := regexp.MustCompile(`url=http://(\S+)`).FindStringSubmatch(w.logged())[1]
	var slow []net.Conn
	for range 50 {
		conn, err := net.Dial("tcp", address)
		check(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: ")
		check(t, err)
		slow = append(slow, conn)
	}

	w.spec("lab", "labels: {release: '2'}")
	body := fmt.Sprintf(`{"after": %q, "repository": {"full_name": "ops/fleet"}}`, w.commit())
	mac := hmac.New(sha256.New, []byte("sesame"))
	mac.Write([]byte(body))
	if code, _ := c.ask("POST", "/webhook", body); code != http.StatusUnauthorized {
		t.Errorf("an unsigned delivery got %d", code)
	}
	answers := map[int]int{}
	for range 2000 {
		code, _ := c.ask("POST", "/webhook", body, "X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
		answers[code]++
	}
	if len(answers) != 2 || answers[http.StatusAccepted] == 0 || answers[http.StatusTooManyRequests] == 0 {
		t.Errorf("the answers were %v, want 202 and 429", answers)
	}
	c.awaitState("lab", status.InSync)
	w.wantSteps("lab/n0=2 lab/n1=2")

	reply, err := http.Get("http://" + address + "/readyz")
	check(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Errorf("/readyz answers %s", reply.Status)
	}
	check(t, slow[0].SetDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadAll(slow[0]); err != nil {
		t.Errorf("a slow client was not sent away: %v", err)
	}
}

func TestTheAlertRulesNameMetricsThatExist(t *testing.T) {
	t.Parallel()
	rules, err := os.ReadFile("../../../deploy/prometheus/alerts.yaml")
	check(t, err)
	names := regexp.MustCompile(`gitopsctl_\w+`).FindAllString(string(rules), -1)
	if len(names) == 0 {
		t.Fatal("the rules name no metric")
	}
	w := newWorld(t, "lab")
	w.with("lab", func(s *standIn) { s.snapshots.Due = time.Now().Add(time.Hour) })
	c := w.serve(Config{})
	c.awaitState("lab", status.InSync)
	c.awaitSnapshots("lab", func(status.Snapshots) bool { return true })
	for _, name := range names {
		c.wantMetrics("# TYPE " + name + " ")
	}
}
