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
	// KeyFile, if set, is the only key that is offered.
	KeyFile string
	// AgentSocket and DefaultKeys serve otherwise, as far as they can be used.
	AgentSocket string
	DefaultKeys []string
	// KnownHosts are consulted for a host whose key the spec does not pin.
	KnownHosts []string
}

// FromEnvironment finds the credentials where OpenSSH does, unless GITOPSCTL_SSH_KEY and
// GITOPSCTL_KNOWN_HOSTS name files.
func FromEnvironment() Credentials {
	c := Credentials{
		KeyFile:     os.Getenv("GITOPSCTL_SSH_KEY"),
		AgentSocket: os.Getenv("SSH_AUTH_SOCK"),
		KnownHosts:  []string{"/etc/ssh/ssh_known_hosts"},
	}
	if home, err := os.UserHomeDir(); err == nil {
		for _, name := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
			c.DefaultKeys = append(c.DefaultKeys, filepath.Join(home, ".ssh", name))
		}
		c.KnownHosts = append(c.KnownHosts, filepath.Join(home, ".ssh", "known_hosts"))
	}
	if file := os.Getenv("GITOPSCTL_KNOWN_HOSTS"); file != "" {
		c.KnownHosts = []string{file}
	}
	return c
}

// signers returns the keys to offer. They work until release is called.
func (c Credentials) signers() (signers []ssh.Signer, release func(), err error) {
	release = func() {}
	if c.KeyFile != "" {
		signer, err := readKey(c.KeyFile)
		return []ssh.Signer{signer}, release, err
	}
	if c.AgentSocket != "" {
		if conn, err := net.Dial("unix", c.AgentSocket); err == nil {
			release = func() { _ = conn.Close() }
			signers, _ = agent.NewClient(conn).Signers()
		}
	}
	for _, file := range c.DefaultKeys {
		if signer, err := readKey(file); err == nil {
			signers = append(signers, signer)
		}
	}
	if len(signers) == 0 {
		release()
		return nil, nil, errors.New("no SSH key: name a key's file in GITOPSCTL_SSH_KEY, or add one to ssh-agent")
	}
	return signers, release, nil
}

func readKey(file string) (ssh.Signer, error) {
	if strings.Contains(file, "PRIVATE KEY") {
		return nil, errors.New("GITOPSCTL_SSH_KEY must name a file, not hold the key itself")
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("SSH key: %w", err)
	}
	signer, err := ssh.ParsePrivateKey(text)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, fmt.Errorf("SSH key %s has a passphrase: add it to ssh-agent instead", file)
	} else if err != nil {
		return nil, fmt.Errorf("SSH key %s: %w", file, err)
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

func (c Credentials) knownHost(address string) (*hostKeyCheck, error) {
	files := slices.DeleteFunc(slices.Clone(c.KnownHosts), func(file string) bool {
		_, err := os.Stat(file)
		return err != nil
	})
	known, err := knownhosts.NewDB(files...)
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
		return err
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
