package host

import (
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestStoreAuthoritiesLeavesNoKeyBehind(t *testing.T) {
	m := newMock(t)
	m.write(t, "/data/server/token", "")
	m.write(t, "/log/calls", "")
	m.write(t, "/bin/k3s", `#!/bin/sh
echo "$1 $2 $4 $6" >log/calls
stat -c %a "${5#*=}" "${5#*=}/tls/etcd/peer-ca.key" >>log/calls
cat "${5#*=}/tls/etcd/peer-ca.key" >>log/calls
[ ! -e fail ] || { echo "see server log for details" >&2; exit 1; }
`)
	h, request := m.asRoot(t), Authorities{
		Binary: "/bin/k3s", DataDir: "/data", Server: "https://127.0.0.1:6443",
		Files: Files{"etcd/peer-ca.key": []byte("two\nlines\n"), "server-ca.crt": nil},
	}
	wantClean := func() {
		t.Helper()
		if left, err := os.ReadDir(m.root + "/data/server"); err != nil || len(left) != 1 {
			t.Errorf("the data folder has %v (%v)", left, err)
		}
	}
	check(t, h.StoreAuthorities(t.Context(), request))
	wantFiles(t, h, "/log/", Files{
		"/log/calls": []byte("certificate rotate-ca --server=https://127.0.0.1:6443 --force=false\n" +
			"700\n600\ntwo\nlines\n"),
	})
	wantClean()
	m.write(t, "/fail", "")
	wantError(t, h.StoreAuthorities(t.Context(), request), "see server log")
	wantClean()
}

func TestReplaceLeavesAlwaysStartsK3sAgain(t *testing.T) {
	m := newMock(t)
	m.write(t, "/log/calls", "")
	m.write(t, "/data/server/tls-1/theirs", "theirs")
	m.write(t, "/bin/systemctl", "#!/bin/sh\necho $1 >>log/calls")
	m.write(t, "/bin/k3s", `#!/bin/sh
echo "$1 $2" >>log/calls
mkdir "${3#*=}/server/tls-2" && echo key >"${3#*=}/server/tls-2/server-ca.key"
[ ! -e fail ] || { echo "no space left"; exit 1; }
`)
	h := m.asRoot(t)
	check(t, h.ReplaceLeaves(t.Context(), "k3s.service", "/bin/k3s", "/data"))
	m.write(t, "/fail", "")
	wantError(t, h.ReplaceLeaves(t.Context(), "k3s.service", "/bin/k3s", "/data"), "no space left")
	wantFiles(t, h, "/log/", Files{"/log/calls": []byte(strings.Repeat("stop\ncertificate rotate\nrestart\n", 2))})
	wantFiles(t, h, "/data/server/tls-1/", Files{"/data/server/tls-1/theirs": []byte("theirs")})
	wantFiles(t, h, "/data/server/tls-2/", Files{})
}

// With K3s down, whatever answers at the host's address is someone else, who may hold the old CA's key.
func TestAskStaysInSSHIfNothingListensOnTheHost(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	m := newMock(t)
	m.locked(func() { m.refusal = ssh.ConnectionFailed })
	_, err := m.asRoot(t).Ask(t.Context(), Request{Port: port, Method: http.MethodGet, Path: "/ping"})
	wantError(t, err, "connect failed")
}

// The mock forwards nothing, so the request goes to the host's address.
func TestAskSendsNoPasswordToAServerThatItCannotVerify(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the request has arrived")
	}))
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	_, err := newMock(t).asRoot(t).Ask(t.Context(), Request{
		Port: port, Method: http.MethodPut, Path: "/v1-k3s/token", User: "server", Password: "hunter2",
		CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	})
	wantError(t, err, "not kubernetes")
}
