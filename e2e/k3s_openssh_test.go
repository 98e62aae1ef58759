package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const sshdConfig = `ListenAddress %[1]s
HostKey %[2]s/ecdsa
HostKey %[2]s/ed25519
AuthorizedKeysFile %[2]s/login.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
SetEnv "%[3]s"
`

// openSSH is a real sshd in front of a lab host's file tree. Its shell's folder holds the keys.
type openSSH struct {
	shell
	address, user string
	server        *process
}

func startOpenSSH(t *testing.T, f fleet, name string) openSSH {
	t.Helper()
	me, err := user.Current()
	check(t, err)
	host := f.cluster.K3sHost(name)
	s := openSSH{shell: newShell(t, t.TempDir()), address: net.JoinHostPort(host.IP, "2223"), user: me.Username}
	for file, kind := range map[string]string{"ecdsa": "ecdsa", "ed25519": "ed25519", "login": "ed25519"} {
		s.startProgram(t, "ssh-keygen", "-q", "-t", kind, "-N", "", "-f", file).wait(t).wantCode(t, 0)
	}
	s.write(t, "sshd_config", fmt.Sprintf(sshdConfig, s.address, s.dir, strings.Join(host.Env(), `" "`)))
	if os.Geteuid() == 0 {
		// As root, sshd wants the folder that its service would have made.
		check(t, os.MkdirAll("/run/sshd", 0o755))
	}
	sshd, err := exec.LookPath("sshd")
	check(t, err)
	s.server = s.startProgram(t, sshd, "-D", "-e", "-f", "sshd_config")
	s.server.awaitText(t, "Server listening")
	return s
}

// startAgent returns the setting that leads to an ssh-agent with the login key.
func (s openSSH) startAgent(t *testing.T) string {
	t.Helper()
	socket := "SSH_AUTH_SOCK=" + filepath.Join(s.dir, "agent")
	s.startProgram(t, "ssh-agent", "-D", "-a", filepath.Join(s.dir, "agent")).awaitText(t, "Agent pid")
	s.with(socket).startProgram(t, "ssh-add", "login").wait(t).wantCode(t, 0)
	return socket
}

// testOpenSSH upgrades a server that only OpenSSH leads to, as its own jump host too.
func testOpenSSH(t *testing.T, f fleet) {
	s := startOpenSSH(t, f, "cp1")
	f.shell = f.with("GITOPSCTL_SSH_KEY=", "GITOPSCTL_KNOWN_HOSTS="+filepath.Join(s.dir, "known_hosts"),
		s.startAgent(t))
	f.editNode(t, "worker1", "state: paused")
	f.editNode(t, "cp1", fmt.Sprintf("{address: %q, ssh: {user: %q, hostKey: null}}", s.address, s.user))
	f.run(t, "plan").wantCode(t, 2).wantText(t, "is unknown: check it")

	// sshd prefers its other key.
	s.write(t, "known_hosts", knownhosts.Normalize(s.address)+" "+s.read(t, "ed25519.pub"))
	wantSteps(t, f.plan(t), "")

	f.editNode(t, "cp1", fmt.Sprintf("ssh: {jump: {address: %q, hostKey: %q}}",
		s.address, strings.TrimSpace(s.read(t, "ecdsa.pub"))))
	f.edit(t, "k3s: {version: v1.32.1+k3s1}")
	since := f.lab.Events.FromNow()
	f.apply(t).wantText(t, "saved a snapshot")
	wantEvents(t, since(), sim.EventUpgrade, "cp1")
	if logins := strings.Count(s.server.output(), "Accepted publickey"); logins < 5 {
		t.Errorf("want a plan's login, and two each for the apply and the plan after it:\n%s", s.server.output())
	}
}
