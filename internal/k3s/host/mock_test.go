package host

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// mock is an SSH server on loopback. It runs each command in a real shell, on a temporary folder,
// unless answer is set.
type mock struct {
	address, hostKey, root string
	credentials            Credentials

	mu sync.Mutex
	// answer is a shell command that runs in place of whichever was sent.
	answer string
	// refusal is why it forwards nothing, if not because that is prohibited.
	refusal  ssh.RejectionReason
	commands []string
	logins   []net.Conn
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func newKey(t *testing.T) (private ed25519.PrivateKey, signer ssh.Signer, public string) {
	_, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	signer, err = ssh.NewSignerFromKey(private)
	check(t, err)
	return private, signer, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
}

func newMock(t *testing.T) *mock {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	private, signer, public := newKey(t)
	m := &mock{address: listener.Addr().String(), hostKey: public, root: t.TempDir()}

	// One key serves as the host's and as the user's.
	block, err := ssh.MarshalPrivateKey(private, "")
	check(t, err)
	m.credentials.Key = m.write(t, "/user.key", string(pem.EncodeToMemory(block)))
	config := &ssh.ServerConfig{
		PublicKeyCallback: func(login ssh.ConnMetadata, _ ssh.PublicKey) (*ssh.Permissions, error) {
			if login.User() == "nobody" {
				return nil, errors.New("refused")
			}
			return nil, nil
		},
	}
	config.AddHostKey(signer)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go m.serve(conn, config)
		}
	}()
	return m
}

func (m *mock) serve(conn net.Conn, config *ssh.ServerConfig) {
	defer conn.Close()
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	m.locked(func() { m.logins = append(m.logins, conn) })
	go ssh.DiscardRequests(requests)
	for offered := range channels {
		if offered.ChannelType() != "session" {
			m.locked(func() { _ = offered.Reject(cmp.Or(m.refusal, ssh.Prohibited), "no forwarding") })
		} else if channel, requests, err := offered.Accept(); err == nil {
			m.session(channel, <-requests)
		}
	}
}

func (m *mock) session(channel ssh.Channel, request *ssh.Request) {
	defer channel.Close()
	var sent struct{ Command string }
	if request == nil || ssh.Unmarshal(request.Payload, &sent) != nil || request.Reply(true, nil) != nil {
		return
	}
	m.locked(func() {
		if m.commands = append(m.commands, sent.Command); m.answer != "" {
			sent.Command = m.answer
		}
	})
	shell := exec.Command("/bin/sh", "-c", sent.Command)
	shell.Dir, shell.Env = m.root, []string{"GITOPSCTL_ROOT=" + m.root, "PATH=" + m.root + "/bin:/usr/bin:/bin"}
	shell.Stdout, shell.Stderr = channel, channel.Stderr()
	if strings.Contains(sent.Command, "--follow") {
		// Its input stays open.
		stdin, _ := shell.StdinPipe()
		go func() {
			_, _ = io.Copy(stdin, channel)
			_ = stdin.Close()
		}()
	} else {
		input, _ := io.ReadAll(channel)
		shell.Stdin = strings.NewReader(string(input))
	}
	_ = shell.Run()
	status := struct{ Status uint32 }{uint32(shell.ProcessState.ExitCode())}
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(status))
}

func (m *mock) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

// write puts a file, which may be a program, on the host, and returns where it really is.
func (m *mock) write(t *testing.T, name, content string) string {
	name = filepath.Join(m.root, name)
	check(t, os.MkdirAll(filepath.Dir(name), 0o700))
	check(t, os.WriteFile(name, []byte(content), 0o700))
	return name
}

func (m *mock) login(t *testing.T, login clusters.SSH) *Shell {
	shell := (&Dialer{Credentials: m.credentials}).Host(m.address, login)
	t.Cleanup(func() { _ = shell.Close() })
	return shell
}

func (m *mock) asRoot(t *testing.T) *Shell { return m.login(t, clusters.SSH{HostKey: m.hostKey}) }
