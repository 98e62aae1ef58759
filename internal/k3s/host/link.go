package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

const (
	connectTimeout = 10 * time.Second
	// A machine that lost power closes nothing: only unanswered pings find it gone.
	pingEvery  = 5 * time.Second
	maxSilence = 30 * time.Second
)

// LoginError means that keys are at fault, ours or the host's, and that the host itself may be well.
type LoginError struct{ cause error }

func (e *LoginError) Error() string { return e.cause.Error() }
func (e *LoginError) Unwrap() error { return e.cause }

// Dialer makes the hosts of one cluster. Those behind one jump host share a connection to it.
type Dialer struct {
	Credentials Credentials

	mu    sync.Mutex
	jumps map[clusters.Jump]*link
}

// Host returns the machine at an address, which may have a port. It does not connect yet.
func (d *Dialer) Host(address string, login clusters.SSH) *Shell {
	l := d.newLink(address, login.User, login.HostKey)
	if login.Jump != nil {
		jump := *login.Jump
		jump.User = cmp.Or(jump.User, login.User)
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.jumps == nil {
			d.jumps = map[clusters.Jump]*link{}
		}
		if d.jumps[jump] == nil {
			d.jumps[jump] = d.newLink(jump.Address, jump.User, jump.HostKey)
		}
		l.via = d.jumps[jump]
	}
	return &Shell{link: l}
}

func (d *Dialer) newLink(address, user, hostKey string) *link {
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(strings.Trim(address, "[]"), "22")
	}
	return &link{address: address, user: cmp.Or(user, "root"), hostKey: hostKey, credentials: d.Credentials}
}

// link is an SSH connection that is made again when it has broken.
type link struct {
	address, user, hostKey string
	credentials            Credentials
	via                    *link

	mu      sync.Mutex
	current *attempt
}

// attempt is one dial. All who ask while it runs share its outcome.
type attempt struct {
	done    chan struct{}
	cancel  context.CancelFunc
	client  *ssh.Client
	hostKey string
	err     error
}

func (l *link) connect(ctx context.Context) (*ssh.Client, error) {
	a, err := l.await(ctx)
	if err != nil {
		return nil, err
	}
	return a.client, nil
}

func (l *link) await(ctx context.Context) (*attempt, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	l.mu.Lock()
	a := l.current
	if a == nil {
		life, cancel := context.WithCancel(context.Background())
		a = &attempt{done: make(chan struct{}), cancel: cancel}
		l.current = a
		go l.keep(life, a)
	}
	l.mu.Unlock()
	select {
	case <-a.done:
		return a, a.err
	case <-ctx.Done():
		return nil, fmt.Errorf("SSH to %s: %w", l.address, context.Cause(ctx))
	}
}

// keep dials, and then pings until the connection or its life ends. Nobody waits for it, so a panic must
// fail the connection and no more.
func (l *link) keep(life context.Context, a *attempt) {
	var client *ssh.Client
	var hostKey string
	err := parallel.Try(func() (err error) {
		client, hostKey, err = l.dial(life)
		return err
	})
	l.mu.Lock()
	a.client, a.hostKey, a.err = client, hostKey, err
	l.mu.Unlock()
	if err != nil {
		l.end(a)
		close(a.done)
		return
	}
	close(a.done)
	go l.endAfter(a, client.Wait)
	l.endAfter(a, func() error { return ping(life, client) })
}

// endAfter ends the connection once watch returns. Whoever is using it then gets ErrLost.
func (l *link) endAfter(a *attempt, watch func() error) {
	_ = parallel.Try(watch)
	l.end(a)
}

func ping(life context.Context, client *ssh.Client) error {
	for {
		select {
		case <-life.Done():
			return life.Err()
		case <-time.After(pingEvery):
			_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil)
		}
	}
}

func (l *link) end(a *attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == a {
		l.current = nil
	}
	a.cancel()
}

// drop ends a connection, unless a newer one has taken its place.
func (l *link) drop(client *ssh.Client) {
	l.mu.Lock()
	a := l.current
	same := a != nil && a.client == client
	l.mu.Unlock()
	if same {
		l.end(a)
	}
}

func (l *link) close() {
	l.mu.Lock()
	a := l.current
	l.mu.Unlock()
	if a != nil {
		l.end(a)
	}
}

// dial returns a client that lasts until life ends, and the key that the host proved to have.
func (l *link) dial(life context.Context) (client *ssh.Client, hostKey string, err error) {
	check, err := l.credentials.hostKeyCheck(l.address, l.hostKey)
	if err != nil {
		return nil, "", &LoginError{err}
	}
	signers, release, err := l.credentials.signers()
	if err != nil {
		return nil, "", &LoginError{err}
	}
	defer release()

	ctx, cancel := context.WithTimeout(life, connectTimeout)
	defer cancel()
	conn, err := l.dialTCP(ctx, "tcp", l.address)
	if err != nil {
		return nil, "", err
	}
	hangUp := func() { _ = conn.Close() }
	context.AfterFunc(life, hangUp)
	defer context.AfterFunc(ctx, hangUp)()
	watched := &watchedConn{Conn: conn, watchdog: time.AfterFunc(maxSilence, hangUp)}
	// The library has no type for a refused login, but asks for our keys only once it has accepted the host's.
	var offered atomic.Bool
	offer := func() ([]ssh.Signer, error) {
		offered.Store(true)
		return signers, nil
	}
	secured, channels, requests, err := ssh.NewClientConn(watched, l.address, &ssh.ClientConfig{
		User:              l.user,
		Auth:              []ssh.AuthMethod{ssh.PublicKeysCallback(offer)},
		HostKeyAlgorithms: check.algorithms,
		HostKeyCallback:   check.verify,
	})
	if err != nil {
		if _, broke := errors.AsType[net.Error](err); offered.Load() && !broke && !errors.Is(err, io.EOF) {
			err = &LoginError{fmt.Errorf("it takes none of our SSH keys for the user %s", l.user)}
		}
		return nil, "", fmt.Errorf("SSH to %s@%s: %w", l.user, l.address, cmp.Or(ctx.Err(), err))
	}
	return ssh.NewClient(secured, channels, requests), check.seen(), nil
}

func (l *link) dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	if l.via == nil {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	jump, err := l.via.connect(ctx)
	if err != nil {
		// Not wrapped: a wrong key on the jump host says nothing of who the node is.
		return nil, fmt.Errorf("jump host: %s", err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := jump.DialContext(ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("dial %s from the jump host: %w", address, err)
	}
	return conn, nil
}

// watchedConn hangs up after too long a silence.
type watchedConn struct {
	net.Conn
	watchdog *time.Timer
}

func (c *watchedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.watchdog.Reset(maxSilence)
	return n, err
}

// HostKey returns the key that the host was verified by, as the spec spells it.
func (s *Shell) HostKey(ctx context.Context) (string, error) {
	a, err := s.link.await(ctx)
	if err != nil {
		return "", err
	}
	return a.hostKey, nil
}
