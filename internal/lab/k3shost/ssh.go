package k3shost

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// Port is where the hosts serve SSH; 22 would need root.
const Port = "2222"

// cutAfter is where sim.CutUpload strikes: past any config file, and within any binary.
const cutAfter = 64 << 10

// door is a host's SSH server, and the shell behind it.
type door struct {
	host          *Host
	root          string
	key, wrongKey ssh.Signer
	authorized    ssh.PublicKey
	requests      *os.File
	life          context.Context
	end           context.CancelFunc
	shells        sync.WaitGroup

	mu          sync.Mutex
	listener    *sim.Listener
	connections []net.Conn
	commands    []string
}

// NewSSHHost returns a blank machine whose files are in a folder, and that lets one key log in.
func (s *Site) NewSSHHost(name, ip, root string, authorized ssh.PublicKey) (*Host, error) {
	h := s.newHost(name, ip, folder(root))
	d := &door{host: h, root: root, authorized: authorized}
	d.life, d.end = context.WithCancel(context.Background())
	if err := d.changeKey(); err != nil {
		return nil, err
	}
	if err := d.furnish(); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.door = d
	h.powerOn()
	return h, nil
}

// changeKey gives the host the keys of a new machine.
func (d *door) changeKey() error {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range []*ssh.Signer{&d.key, &d.wrongKey} {
		_, private, err := ed25519.GenerateKey(nil)
		if err == nil {
			*key, err = ssh.NewSignerFromKey(private)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Address is where the host serves SSH.
func (h *Host) Address() string { return net.JoinHostPort(h.IP, Port) }

// HostKey is the host's public key, as a spec pins it.
func (h *Host) HostKey() string {
	h.door.mu.Lock()
	defer h.door.mu.Unlock()
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(h.door.key.PublicKey())))
}

// Logins returns how many connections the host has taken, and each command that it was sent.
func (h *Host) Logins() (connections int, commands []string) {
	h.door.mu.Lock()
	defer h.door.mu.Unlock()
	return len(h.door.connections), slices.Clone(h.door.commands)
}

// follow listens for as long as the host can be reached.
func (d *door) follow(reachable bool) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listener != nil && !reachable {
		_ = d.listener.Close()
		d.listener = nil
	}
	if d.listener != nil || !reachable || d.life.Err() != nil {
		return
	}
	listener, err := sim.Listen(d.host.Address())
	if err != nil {
		d.host.record(sim.EventFault, err.Error())
		return
	}
	d.listener = listener
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go d.serve(conn)
		}
	}()
}

func (d *door) hangUp() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.connections {
		_ = conn.Close()
	}
}

func (d *door) close() {
	if d == nil {
		return
	}
	d.mu.Lock()
	d.end()
	d.mu.Unlock()
	d.follow(false)
	d.shells.Wait()
	_ = d.requests.Close()
	_ = d.protect(false)
}

func (d *door) serve(conn net.Conn) {
	d.mu.Lock()
	d.connections = append(d.connections, conn)
	shown, wrong := d.key, d.wrongKey
	d.mu.Unlock()
	if d.host.has(sim.Slow) {
		conn = delay(conn)
	}
	defer conn.Close()
	config := &ssh.ServerConfig{}
	config.PublicKeyCallback = func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), d.authorized.Marshal()) {
			return nil, errors.New("not the lab's key")
		}
		return nil, nil
	}
	if d.host.has(sim.WrongHostKey) {
		shown = wrong
	}
	config.AddHostKey(shown)
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for channel := range channels {
		if channel.ChannelType() == "direct-tcpip" {
			go d.forward(channel)
		} else {
			go d.session(conn, channel)
		}
	}
}

func (d *door) session(conn net.Conn, request ssh.NewChannel) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for request := range requests {
		var payload struct{ Command string }
		runs := request.Type == "exec" && ssh.Unmarshal(request.Payload, &payload) == nil
		_ = request.Reply(runs, nil)
		if runs {
			go ssh.DiscardRequests(requests)
			exit := struct{ Status uint32 }{d.run(conn, channel, payload.Command)}
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(exit))
			return
		}
	}
}

// run lets a command outlive its connection, as sshd does.
func (d *door) run(conn net.Conn, channel ssh.Channel, command string) (status uint32) {
	d.mu.Lock()
	open := d.life.Err() == nil
	if open {
		d.commands = append(d.commands, command)
		d.shells.Add(1)
		defer d.shells.Done()
	}
	d.mu.Unlock()
	if strings.Contains(command, "state.db") {
		d.host.beforeReading()
	}
	shell := d.login(d.life, command)
	shell.Stdout, shell.Stderr = channel, channel.Stderr()
	stdin, err := shell.StdinPipe()
	if !open || err != nil {
		return 255
	}
	go func() {
		defer stdin.Close()
		if _, err := io.CopyN(stdin, channel, cutAfter); err == nil && d.host.has(sim.CutUpload) {
			_ = conn.Close()
		} else {
			_, _ = io.Copy(stdin, channel)
		}
	}()
	if _ = shell.Run(); shell.ProcessState == nil || !shell.ProcessState.Exited() {
		return 255
	}
	return uint32(shell.ProcessState.ExitCode())
}

// forwarding is what a client asks to be connected to.
type forwarding struct {
	Host     string
	Port     uint32
	From     string
	FromPort uint32
}

// forward makes the host a jump host, to loopback only.
func forward(request ssh.NewChannel) {
	var to forwarding
	if ssh.Unmarshal(request.ExtraData(), &to) != nil || !net.ParseIP(to.Host).IsLoopback() {
		_ = request.Reject(ssh.Prohibited, "the lab forwards to loopback only")
		return
	}
	target, err := net.Dial("tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	defer target.Close()
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	go func() {
		defer channel.Close()
		_, _ = io.Copy(channel, target)
	}()
	_, _ = io.Copy(target, channel)
}
