package k3shost

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
)

// rotationCommand plays "k3s token rotate", "k3s certificate rotate" and "k3s certificate rotate-ca".
func (h *Host) rotationCommand(words []string) (string, error) {
	// These commands read no config file.
	given := &process{flags: map[string][]string{}}
	given.addCommandLine(words)
	for name, values := range given.flags {
		if h.door != nil {
			given.flags[name] = []string{strings.TrimPrefix(values[len(values)-1], h.door.root)}
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	command := strings.Join(words[1:min(3, len(words))], " ")
	if command == "certificate rotate" {
		return "", h.removeLeaves(given)
	}
	p := h.process
	token, _ := h.Disk.Read(given.data("server/token"))
	switch {
	case !h.ready() || !strings.HasSuffix(cmp.Or(given.get("server"), ":6443"), ":"+p.supervisorPort()):
		return "", errors.New("failed to get CA certs")
	case password(strings.TrimSpace(string(token))) != p.users.server:
		return "", errors.New("401 Unauthorized")
	case command == "token rotate":
		return "", h.rotateToken(cmp.Or(given.get("new-token"), rand.Text()))
	case command == "certificate rotate-ca":
		return "", h.rotateAuthorities(given.get("path"), given.get("force") == "true")
	}
	return "", fmt.Errorf("the lab does not simulate k3s %s", command)
}

// RotateToken plays "k3s token rotate --new-token". It changes the datastore and this server's data folder, and
// nobody's token-file.
func (h *Host) RotateToken(token string) error {
	return h.Command("k3s token rotate --new-token " + token)
}

// CutRotation makes the next rotation of the token on this server fail after so many of its five writes: cred/passwd,
// server/token, the datastore's new key, the removal of its old key, and the new data.
func (h *Host) CutRotation(writes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.process.cutAfter = writes
}

// rotateToken is the server's handler. It takes the old token from cred/passwd, whatever the datastore has.
func (h *Host) rotateToken(token string) error {
	s, p := h.site, h.process
	s.mu.Lock()
	defer s.mu.Unlock()
	old := h.readUsers(p)
	if old.server == "" {
		return errors.New("server token not found")
	}
	next := users{server: token, node: old.node}
	if old.node == old.server && p.agentToken == "" {
		next.node = token
	}
	data, unknown := s.loadBootstrap(old.server)
	_, taken := s.loadBootstrap(token)
	moves := unknown == nil && old.server != token
	cut := p.cutAfter
	p.cutAfter = 0
	for i, write := range []func() error{
		func() error { h.update(p.data(passwdFile), next.String()); return nil },
		func() error { h.writeToken(p, token); return nil },
		func() error {
			if !moves || taken == nil {
				return nil
			}
			return s.putBootstrap(token, data)
		},
		func() error {
			if p.saves = token; !moves {
				return nil
			}
			return s.Cluster.DeleteKey(context.Background(), bootstrapKey(old.server))
		},
		func() error { return s.saveBootstrap(token, h.readBootstrap(p.data)) },
	} {
		if err := write(); err != nil || i+1 == cut {
			return cmp.Or(err, errors.New("the rotation was cut short"))
		}
	}
	return nil
}

// rotateAuthorities changes the datastore only. What the folder lacks comes from the server's own files.
func (h *Host) rotateAuthorities(folder string, force bool) error {
	s, p := h.site, h.process
	s.mu.Lock()
	defer s.mu.Unlock()
	old := h.readBootstrap(p.data)
	given := h.readBootstrap(func(name string) string { return path.Join(folder, strings.TrimPrefix(name, "server")) })
	delete(given, "PasswdFile")
	next := maps.Clone(old)
	maps.Copy(next, given)
	if err := checkAuthorities(old, given, next); err != nil && !force {
		return fmt.Errorf("see server log for details: %w", err)
	}
	return s.saveBootstrap(p.saves, next)
}

func checkAuthorities(old, given, next bootstrapData) error {
	for name := range authorities {
		_, err := tls.X509KeyPair(next[name].Content, next[name+"Key"].Content)
		switch bundle := given[name].Content; {
		case err != nil:
			return fmt.Errorf("%s does not match its key", name)
		case bundle == nil:
		case len(blocksOf(bundle)) == 1:
			return fmt.Errorf("%s has only one certificate", name)
		case !trusts(old[name].Content, bundle):
			return fmt.Errorf("%s does not chain to the old one", name)
		}
	}
	signs := blocksOf(old["ServiceKey"].Content)[0]
	same := func(key []byte) bool { return bytes.Equal(key, signs) }
	if !slices.ContainsFunc(blocksOf(next["ServiceKey"].Content), same) {
		return errors.New("ServiceKey lacks the key that signs now")
	}
	return nil
}

// removeLeaves leaves it to the next start to make new ones.
func (h *Host) removeLeaves(p *process) error {
	h.copyKeys(p)
	if h.Disk.Exists(p.data(tlsFolder)) {
		h.write(p.data(regenerateServing), "")
	}
	return errors.Join(h.Disk.RemoveAll(p.data(adminCertificate)), h.Disk.RemoveAll(p.data(kubeletCertificate)))
}

// StoreAuthorities implements host.Host.
func (d Direct) StoreAuthorities(ctx context.Context, request host.Authorities) error {
	return d.call(ctx, true, func() (err error) {
		h, stage := d.Host, request.DataDir+"/server/staged"
		for name, content := range request.Files {
			h.write(stage+"/tls/"+name, string(content))
		}
		err = h.Command(fmt.Sprintf("k3s certificate rotate-ca --data-dir=%s --server=%s --path=%s --force=%t",
			request.DataDir, request.Server, stage, request.Force))
		return errors.Join(err, h.Disk.RemoveAll(stage))
	})
}

// ReplaceLeaves implements host.Host.
func (d Direct) ReplaceLeaves(ctx context.Context, unit, _, dataDir string) error {
	return d.call(ctx, true, func() error {
		h := d.Host
		failures := []error{
			h.Command("systemctl stop " + unit), h.Command("k3s certificate rotate --data-dir=" + dataDir),
		}
		for _, folder := range []string{"server", "agent"} {
			copied := fmt.Sprintf("%s/%s/tls-%d", dataDir, folder, time.Now().Unix())
			failures = append(failures, h.Disk.RemoveAll(copied))
		}
		return errors.Join(append(failures, h.Command("systemctl restart "+unit))...)
	})
}
