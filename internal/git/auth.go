package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	gogit "github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	gitssh "github.com/go-git/go-git/v5/plumbing/transport/ssh"
)

// takeCredentials moves what an HTTP URL holds before its "@" into options, so that no message
// can show it, and returns the rest of the URL.
func takeCredentials(endpoint *transport.Endpoint, options *Options) string {
	user, password := endpoint.User, endpoint.Password
	endpoint.User, endpoint.Password = "", ""
	options.Username = cmp.Or(options.Username, user)
	// Some forges take a token as the user, with no password.
	userIsToken := user != "" && options.Token == nil
	if password != "" || userIsToken {
		options.Token = func(context.Context) (string, error) { return password, nil }
	}
	return endpoint.String()
}

// fetchOptions reads the credentials anew, so that they can be rotated without a restart.
func (m *remote) fetchOptions(ctx context.Context) (*gogit.FetchOptions, error) {
	options := &gogit.FetchOptions{Tags: gogit.NoTags, Force: true}
	var err error
	if m.endpoint.Protocol == "ssh" {
		options.Auth, err = m.sshAuth()
		return options, err
	}
	if m.options.CAFile != "" {
		if options.CABundle, err = os.ReadFile(m.options.CAFile); err != nil {
			return nil, err
		}
	}
	if m.options.Token != nil {
		token, err := m.options.Token(ctx)
		if err != nil {
			return nil, err
		}
		options.Auth = &githttp.BasicAuth{Username: cmp.Or(m.options.Username, "x-access-token"), Password: token}
	}
	return options, nil
}

func (m *remote) sshAuth() (transport.AuthMethod, error) {
	// Left empty, this makes go-git check the host against the default files.
	var hosts gitssh.HostKeyCallbackHelper
	if file := m.options.KnownHostsFile; file != "" {
		known, err := gitssh.NewKnownHostsDb(file)
		if err != nil {
			return nil, fmt.Errorf("read known hosts from %s: %w", file, err)
		}
		address := net.JoinHostPort(m.endpoint.Host, strconv.Itoa(cmp.Or(m.endpoint.Port, gitssh.DefaultPort)))
		hosts.HostKeyCallback, hosts.HostKeyAlgorithms = known.HostKeyCallback(), known.HostKeyAlgorithms(address)
	}

	user := cmp.Or(m.endpoint.User, gitssh.DefaultUsername)
	if m.options.SSHKeyFile == "" && os.Getenv("SSH_AUTH_SOCK") != "" {
		// One connection to the agent serves all fetches: go-git never closes it.
		if m.agent == nil {
			agent, err := gitssh.NewSSHAgentAuth(user)
			if err != nil {
				return nil, err
			}
			m.agent = agent
		}
		return &gitssh.PublicKeysCallback{User: user, Callback: m.agent.Callback, HostKeyCallbackHelper: hosts}, nil
	}
	file := cmp.Or(m.options.SSHKeyFile, usersKey())
	if file == "" {
		return nil, errors.New("no SSH key: name one, or start an agent")
	}
	key, err := gitssh.NewPublicKeysFromFile(user, file, "")
	if err != nil {
		return nil, fmt.Errorf("read the SSH key %s, which must have no passphrase: %w", file, err)
	}
	key.HostKeyCallbackHelper = hosts
	return key, nil
}

func usersKey() string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	for _, name := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
		if file := filepath.Join(home, ".ssh", name); exists(file) {
			return file
		}
	}
	return ""
}
