package host

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

func sum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func wantFiles(t *testing.T, h Host, dir string, want Files) {
	t.Helper()
	if got, err := h.Read(t.Context(), []string{dir}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s holds %q, %v, want %q", dir, got, err, want)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	m := newMock(t)
	m.write(t, "/bin/sudo", "#!/bin/sh\n[ \"$1\" = -n ] && shift && exec \"$@\"")
	h := m.login(t, clusters.SSH{User: "core", HostKey: m.hostKey})
	const content = "'$HOME' \\n\x00\r\nend"
	for _, name := range []string{"a b ", "it's", `"$HOME"`, "$(echo a)`echo b`", `a;b&c\d`, "*", "-rf", "ü ./x"} {
		dir := "/planted/" + name + "/"
		path := dir + strings.ReplaceAll(name, "/", "")
		check(t, h.Put(t.Context(), path+".new", 0o640, strings.NewReader(content), sum(content)))
		check(t, h.Do(t.Context(), []Op{{Verb: Move, Path: path + ".new", To: path}}))
		wantFiles(t, h, dir, Files{path: []byte(content)})
		if info, err := os.Stat(m.root + path); err != nil || info.Mode() != 0o640 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	wantError(t, h.Do(t.Context(), []Op{{Verb: Remove, Path: "/a\nb"}}), "not one line")
	m.locked(func() {
		for _, command := range m.commands {
			if strings.Contains(command, "planted") || !strings.HasPrefix(command, "sudo -n sh -c '") {
				t.Fatalf("sent %s", command)
			}
		}
		if len(m.logins) != 1 {
			t.Errorf("logged in %d times", len(m.logins))
		}
	})
}

func TestAnyLoginShellPassesTheScriptsOn(t *testing.T) {
	for _, script := range []string{
		preamble, readScript, inspectScript, statusScript, putScript, doScript, etcdScript, sqliteScript,
		downloadScript, freeScript, journalScript, authoritiesScript, leavesScript,
	} {
		if strings.ContainsAny(script, `'\`) {
			t.Errorf("a single quote or a backslash in\n%s", script)
		}
	}
}

func TestFilesChangeWholeOrNotAtAll(t *testing.T) {
	m := newMock(t)
	m.write(t, "/etc/config", "old")
	h := m.asRoot(t)
	wantError(t, h.Put(t.Context(), "/etc/config", 0o600, strings.NewReader("ne"), sum("new")), "incomplete")
	wantFiles(t, h, "/etc/", Files{"/etc/config": []byte("old")})

	m.write(t, "/etc/new", "new")
	keep := Op{Verb: Keep, Path: "/etc/config", To: "/etc/former"}
	check(t, h.Do(t.Context(), []Op{keep, {Verb: Move, Path: "/etc/new", To: "/etc/config"}, keep}))
	wantFiles(t, h, "/etc/", Files{"/etc/config": []byte("new"), "/etc/former": []byte("old")})

	// An undo may be repeated, and nothing follows an operation that failed.
	back := Op{Verb: MoveBack, Path: "/etc/former", To: "/etc/config"}
	failing, after := Op{Verb: Move, Path: "/etc/missing", To: "/etc/x"}, Op{Verb: RemoveAll, Path: "/etc"}
	wantError(t, h.Do(t.Context(), []Op{back, back, failing, after}), "etc/missing")
	wantFiles(t, h, "/etc/", Files{"/etc/config": []byte("old")})
}

func TestInspect(t *testing.T) {
	m := newMock(t)
	m.write(t, "/proc/sys/kernel/hostname", "cp1\n")
	m.write(t, "/bin/uname", "#!/bin/sh\necho aarch64")
	m.write(t, "/bin/k3s", "#!/bin/sh\necho 'k3s version v1.32.3+k3s1 (079ffa8d)'; echo go version go1.23.6")
	m.write(t, "/bin/broken", "#!/bin/sh\necho go version go1.23.6; exit 1")
	for binary, version := range map[string]string{"/bin/k3s": "v1.32.3+k3s1", "/bin/broken": "", "/bin/none": ""} {
		found := map[string]bool{"/bin": true, "/opt": false}
		want := Facts{Hostname: "cp1", Machine: "aarch64", Version: version, Exists: found, Writable: found}
		got, err := m.asRoot(t).Inspect(t.Context(), binary, []string{"/bin", "/opt"})
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", binary, got, err)
		}
	}
}

func TestStatus(t *testing.T) {
	m := newMock(t)
	m.write(t, "/proc/sys/kernel/random/boot_id", "boot\n")
	m.write(t, "/bin/k3s", "#!/bin/sh\ngrep -q ready \"$3\"")
	m.write(t, "/proc/uptime", "100.50 180.00\n")
	m.write(t, "/up.yaml", "ready")
	m.write(t, "/down.yaml", "")
	for _, test := range []struct {
		job, kubeconfig string
		busy, ready     bool
	}{
		{job: "", kubeconfig: "/up.yaml", ready: true},
		{job: "0", kubeconfig: "/down.yaml"},
		{job: "412", kubeconfig: "", busy: true},
	} {
		m.write(t, "/bin/systemctl", "#!/bin/sh\necho Job="+test.job+"; echo ActiveState=active\n"+
			"echo InvocationID=id; echo ActiveEnterTimestampMonotonic=97500000")
		want := Status{
			BootID: "boot", Invocation: "id", State: "active", Busy: test.busy, Ready: test.ready, Age: 3 * time.Second,
		}
		if got, err := m.asRoot(t).Status(t.Context(), "k3s.service", "/bin/k3s", test.kubeconfig); got != want {
			t.Errorf("%+v: got %+v, %v", test, got, err)
		}
	}
}

func TestOddReplies(t *testing.T) {
	m := newMock(t)
	h := m.asRoot(t)
	const start = `printf 'Welcome!\n` + marker + `\n`
	for answer, want := range map[string]string{
		start + `1\n  2 ./a\nhi'`:                    "",
		start + `1\n3 ./a\nhi'`:                      "garbled",
		start + `1\n1 ./a\nhi'`:                      "garbled",
		start + `1\n-1 ./a\n'`:                       "garbled",
		start + `99999999999\n'`:                     "garbled",
		"echo This account is closed":                "does the user have a shell?",
		"exit 3":                                     "the command failed (exit status 3)",
		"exec >&2; echo Hello; echo sudo: no; false": "sudo: no (exit status 1)",
	} {
		m.locked(func() { m.answer = answer })
		if want == "" {
			wantFiles(t, h, "/", Files{"/a": []byte("hi")})
		} else {
			_, err := h.Read(t.Context(), []string{"/"})
			wantError(t, err, want)
		}
	}
}

func TestSaveSQLite(t *testing.T) {
	m := newMock(t)
	m.write(t, "/db/state.db", "no database")
	h := m.asRoot(t)
	wantError(t, h.SaveSQLite(t.Context(), "/db", io.Discard), "not an SQLite database")

	want := map[string]string{"state.db": "SQLite format 3\x00pages", "state.db-wal": "log"}
	for name, content := range want {
		m.write(t, "/db/"+name, content)
	}
	var saved bytes.Buffer
	check(t, h.SaveSQLite(t.Context(), "/db", &saved))
	got, archive := map[string]string{}, tar.NewReader(&saved)
	for file, err := archive.Next(); err == nil; file, err = archive.Next() {
		content, _ := io.ReadAll(archive)
		got[file.Name] = string(content)
	}
	if left, _ := os.ReadDir(m.root + "/db"); !reflect.DeepEqual(got, want) || len(left) != len(want) {
		t.Errorf("saved %q, and left %v", got, left)
	}
}

func TestHostKeys(t *testing.T) {
	m := newMock(t)
	_, _, other := newKey(t)
	entry := knownhosts.Normalize(m.address) + " "
	for name, test := range map[string]struct {
		pinned, known, failure string
		wrongKey               bool
	}{
		"pinned":                  {pinned: m.hostKey + " a comment"},
		"known":                   {known: entry + m.hostKey},
		"a pin beats known_hosts": {pinned: other, known: entry + m.hostKey, failure: "the spec pins", wrongKey: true},
		"known as another":        {known: entry + other, failure: "known_hosts does not accept", wrongKey: true},
		"never on first use":      {known: "elsewhere.test " + m.hostKey, failure: "is unknown: check it"},
		"a pin that is no key":    {pinned: "SHA256:abc", failure: "is not a public key"},
	} {
		t.Run(name, func(t *testing.T) {
			m.credentials.KnownHosts = []string{m.root + "/missing", m.write(t, "/known_hosts", test.known+"\n")}
			key, err := m.login(t, clusters.SSH{HostKey: test.pinned}).HostKey(t.Context())
			if test.failure != "" {
				wantError(t, err, test.failure)
			} else if key != m.hostKey {
				t.Errorf("got %q, %v", key, err)
			}
			if errors.Is(err, ErrWrongKey) != test.wrongKey {
				t.Errorf("got %v", err)
			}
		})
	}

	// A wrong key on the way says nothing of who the node is.
	jump := &clusters.Jump{Address: m.address, HostKey: other}
	_, err := m.login(t, clusters.SSH{HostKey: m.hostKey, Jump: jump}).HostKey(t.Context())
	if wantError(t, err, "jump host: "); errors.Is(err, ErrWrongKey) {
		t.Errorf("the node is taken for a stranger: %v", err)
	}
}

func TestAddressesGetPort22(t *testing.T) {
	for given, want := range map[string]string{
		"cp1.test": "cp1.test:22", "192.0.2.1:2222": "192.0.2.1:2222",
		"2001:db8::1": "[2001:db8::1]:22", "[2001:db8::1]": "[2001:db8::1]:22", "[2001:db8::1]:2": "[2001:db8::1]:2",
	} {
		if l := new(Dialer).newLink(given, "", ""); l.address != want || l.user != "root" {
			t.Errorf("%s: got %s@%s", given, l.user, l.address)
		}
	}
}

func TestAReadOutlastsABrokenConnection(t *testing.T) {
	m := newMock(t)
	m.write(t, "/etc/a", "a")
	h := m.asRoot(t)
	for range 2 {
		wantFiles(t, h, "/etc/", Files{"/etc/a": []byte("a")})
		m.locked(func() { _ = m.logins[len(m.logins)-1].Close() })
	}
}

type panickingContext struct{ context.Context }

func (panickingContext) Deadline() (deadline time.Time, ok bool) { panic("in the dial") }

func TestAPanicFailsOnlyTheConnection(t *testing.T) {
	m := newMock(t)
	h := m.asRoot(t)
	dial := &attempt{done: make(chan struct{}), cancel: func() {}}
	h.link.current = dial
	go h.link.keep(panickingContext{t.Context()}, dial)
	<-dial.done
	keys := hostKeyCheck{accepts: func(string, net.Addr, ssh.PublicKey) error { panic("in the handshake") }}
	for _, err := range []error{dial.err, keys.verify("", nil, nil)} {
		if _, panicked := errors.AsType[*parallel.Panic](err); !panicked {
			t.Errorf("got %v", err)
		}
	}

	next, err := h.link.await(t.Context())
	check(t, err)
	h.link.endAfter(next, func() error { panic("in a ping") })
	if next.client.Wait() == nil {
		t.Error("the connection outlived its pings")
	}
	wantFiles(t, h, "/none/", Files{})
}

func TestOnlyAFaultOfKeysIsALoginError(t *testing.T) {
	m := newMock(t)
	right := m.credentials
	for failure, credentials := range map[string]Credentials{"takes none of our SSH keys": right, "no SSH key": {}} {
		m.credentials = credentials
		_, err := m.login(t, clusters.SSH{User: "nobody", HostKey: m.hostKey}).HostKey(t.Context())
		if wantError(t, err, failure); !errors.As(err, new(*LoginError)) {
			t.Errorf("%v is taken for a fault of the host", err)
		}
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = conn.Close()
		}
	}()
	m.credentials, m.address = right, listener.Addr().String()
	_, err = m.login(t, clusters.SSH{HostKey: m.hostKey}).HostKey(t.Context())
	if err == nil || errors.As(err, new(*LoginError)) {
		t.Errorf("a host that hangs up gives %v", err)
	}
}
