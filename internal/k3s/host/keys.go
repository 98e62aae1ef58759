package host

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

// Credentials says where our own keys are, and which hosts are known.
type Credentials struct {
	// Key, if set, is the only key that is offered: its text, or the name of its file.
	Key string
	// AgentSocket and DefaultKeys serve otherwise, as far as they can be used.
	AgentSocket string
	DefaultKeys []string
	// KnownHosts are consulted for a host whose key the spec does not pin.
	KnownHosts []string
	// KnownEntries is the text of one more such file.
	KnownEntries string
}

// Each of these names a file or holds its text, since a CI system's secret is a value.
const (
	keyVariable        = "GITOPSCTL_SSH_KEY"
	knownHostsVariable = "GITOPSCTL_KNOWN_HOSTS"
)

// FromEnvironment finds the credentials where OpenSSH does, unless our own variables are set.
func FromEnvironment() Credentials {
	c := Credentials{
		Key:         os.Getenv(keyVariable),
		AgentSocket: os.Getenv("SSH_AUTH_SOCK"),
		KnownHosts:  []string{"/etc/ssh/ssh_known_hosts"},
	}
	if home, err := os.UserHomeDir(); err == nil {
		for _, name := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
			c.DefaultKeys = append(c.DefaultKeys, filepath.Join(home, ".ssh", name))
		}
		c.KnownHosts = append(c.KnownHosts, filepath.Join(home, ".ssh", "known_hosts"))
	}
	known := os.Getenv(knownHostsVariable)
	if _, err := os.Stat(known); err != nil && strings.ContainsAny(known, " \t\n") {
		c.KnownHosts, c.KnownEntries = nil, known
	} else if known != "" {
		c.KnownHosts = []string{known}
	}
	return c
}

// signers returns the keys to offer. They work until release is called.
func (c Credentials) signers() (signers []ssh.Signer, release func(), err error) {
	release = func() {}
	if c.Key != "" {
		signer, err := givenKey(c.Key)
		return []ssh.Signer{signer}, release, err
	}
	if c.AgentSocket != "" {
		if conn, err := net.Dial("unix", c.AgentSocket); err == nil {
			release = func() { _ = conn.Close() }
			signers, _ = agent.NewClient(conn).Signers()
		}
	}
	for _, file := range c.DefaultKeys {
		text, _ := os.ReadFile(file)
		if signer, err := ssh.ParsePrivateKey(text); err == nil {
			signers = append(signers, signer)
		}
	}
	if len(signers) == 0 {
		release()
		return nil, nil, fmt.Errorf("no SSH key: set %s to a key or to its file, or add one to ssh-agent", keyVariable)
	}
	return signers, release, nil
}

// givenKey never quotes its argument in an error: what is no file's name may be a key that was mangled.
func givenKey(textOrFile string) (_ ssh.Signer, err error) {
	text := []byte(strings.TrimSpace(textOrFile))
	if !bytes.Contains(text, []byte("PRIVATE KEY")) {
		if text, err = os.ReadFile(textOrFile); err != nil {
			return nil, fmt.Errorf("%s holds no private key, and names no file that can be read: %w",
				keyVariable, errors.Unwrap(err))
		}
	}
	signer, err := ssh.ParsePrivateKey(text)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, fmt.Errorf("the key in %s has a passphrase: add it to ssh-agent instead", keyVariable)
	} else if err != nil {
		return nil, fmt.Errorf("%s must hold or name a private key, with its line breaks: %w", keyVariable, err)
	}
	return signer, nil
}

// hostKeyCheck accepts a key that is pinned or known, and never one on first use.
type hostKeyCheck struct {
	// algorithms puts the expected key's first, since a host has several keys and shows one.
	algorithms []string
	accepts    ssh.HostKeyCallback
	accepted   atomic.Value
}

func (c Credentials) hostKeyCheck(address, pinned string) (check *hostKeyCheck, err error) {
	if pinned != "" {
		check, err = pinnedHost(pinned)
	} else {
		check, err = c.knownHost(address)
	}
	if err != nil {
		return nil, err
	}
	// With the others offered too, a host without such a key is named as wrong, not as incompatible.
	for _, algorithm := range ssh.SupportedAlgorithms().HostKeys {
		if !slices.Contains(check.algorithms, algorithm) && !strings.Contains(algorithm, "-cert-") {
			check.algorithms = append(check.algorithms, algorithm)
		}
	}
	return check, nil
}

func pinnedHost(text string) (*hostKeyCheck, error) {
	pinned, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
	if err != nil {
		return nil, errors.New(`ssh.hostKey is not a public key such as "ssh-ed25519 AAAA..."`)
	}
	algorithms := []string{pinned.Type()}
	if pinned.Type() == ssh.KeyAlgoRSA {
		algorithms = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	}
	return &hostKeyCheck{algorithms: algorithms, accepts: func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if !bytes.Equal(key.Marshal(), pinned.Marshal()) {
			return fmt.Errorf("%w: the host has %s, and the spec pins %s",
				ErrWrongKey, ssh.FingerprintSHA256(key), ssh.FingerprintSHA256(pinned))
		}
		return nil
	}}, nil
}

func (c Credentials) readKnownHosts() (*knownhosts.HostKeyDB, error) {
	files := slices.DeleteFunc(slices.Clone(c.KnownHosts), func(file string) bool {
		_, err := os.Stat(file)
		return err != nil
	})
	if c.KnownEntries == "" {
		return knownhosts.NewDB(files...)
	}
	// The library reads only files, and has read them when it returns.
	file, err := os.CreateTemp("", "known_hosts")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", knownHostsVariable, err)
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(c.KnownEntries)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("%s: %w", knownHostsVariable, err)
	}
	known, err := knownhosts.NewDB(append(files, file.Name())...)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), file.Name(), knownHostsVariable))
	}
	return known, nil
}

func (c Credentials) knownHost(address string) (*hostKeyCheck, error) {
	known, err := c.readKnownHosts()
	if err != nil {
		return nil, err
	}
	accepts := func(name string, remote net.Addr, key ssh.PublicKey) error {
		err := known.HostKeyCallback()(name, remote, key)
		switch {
		case knownhosts.IsHostUnknown(err):
			return fmt.Errorf(
				"the host key %s is unknown: check it, then pin it as ssh.hostKey or add it to known_hosts",
				ssh.FingerprintSHA256(key))
		case err != nil:
			return fmt.Errorf("%w: known_hosts does not accept %s: %w", ErrWrongKey, ssh.FingerprintSHA256(key), err)
		}
		return nil
	}
	return &hostKeyCheck{algorithms: known.HostKeyAlgorithms(address), accepts: accepts}, nil
}

// verify runs in a goroutine of the SSH library, where a panic would end the process.
func (c *hostKeyCheck) verify(name string, remote net.Addr, key ssh.PublicKey) error {
	if err := parallel.Try(func() error { return c.accepts(name, remote, key) }); err != nil {
		return &LoginError{err}
	}
	if certificate, signed := key.(*ssh.Certificate); signed {
		key = certificate.Key
	}
	c.accepted.Store(strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))))
	return nil
}

func (c *hostKeyCheck) seen() string {
	key, _ := c.accepted.Load().(string)
	return key
}
