package k3shost

import (
	"bytes"
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1" //nolint:gosec // It is K3s's.
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const (
	bootstrapPrefix = "/bootstrap/"
	tlsFolder       = "server/tls"
	passwdFile      = "server/cred/passwd"
	serviceKey      = tlsFolder + "/service.key"
	serverCA        = tlsFolder + "/server-ca"
	clientCA        = tlsFolder + "/client-ca"
	peerCA          = tlsFolder + "/etcd/peer-ca"
	// clockSkew is how much newer than the datastore's copy a file may be.
	clockSkew = 3
)

// authorities maps K3s's name for each to its files, less their endings.
var authorities = map[string]string{
	"ServerCA": serverCA, "ClientCA": clientCA, "RequestHeaderCA": tlsFolder + "/request-header-ca",
	"ETCDPeerCA": peerCA, "ETCDServerCA": tlsFolder + "/etcd/server-ca",
}

// bootstrapFiles maps K3s's name for each file of the bootstrap data to its place in the data folder.
var bootstrapFiles = func() map[string]string {
	files := map[string]string{"PasswdFile": passwdFile, "ServiceKey": serviceKey}
	for name, file := range authorities {
		files[name], files[name+"Key"] = file+".crt", file+".key"
	}
	return files
}()

// bootstrapData is what the datastore keeps of the tokens and the authorities. A start reads it, and only a
// rotation saves it again.
type bootstrapData map[string]bootstrapFile

type bootstrapFile struct {
	Timestamp time.Time
	Content   []byte
}

var (
	errNoBootstrap = errors.New("the datastore has no bootstrap data")
	errOtherToken  = errors.New("the bootstrap data is encrypted with another token")
)

func bootstrapKey(token string) string {
	return fmt.Sprintf("%s%.6x", bootstrapPrefix, sha256.Sum256([]byte(token)))
}

func bootstrapCipher(token, salt string) (cipher.AEAD, error) {
	key, err := pbkdf2.Key(sha1.New, token, []byte(salt), 4096, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (s *Site) bootstrapKeys() (map[string][]byte, error) {
	return s.Cluster.Keys(context.Background(), bootstrapPrefix)
}

func (s *Site) loadBootstrap(token string) (data bootstrapData, _ error) {
	keys, err := s.bootstrapKeys()
	value, found := keys[bootstrapKey(token)]
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errNotYet, err)
	case len(keys) == 0:
		return nil, errNoBootstrap
	case !found:
		return nil, errOtherToken
	}
	salt, encoded, _ := strings.Cut(string(value), ":")
	sealed, err := base64.StdEncoding.DecodeString(encoded)
	gcm, cipherErr := bootstrapCipher(token, salt)
	if err := cmp.Or(err, cipherErr); err != nil {
		return nil, err
	}
	text, err := gcm.Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, err
	}
	return data, json.Unmarshal(text, &data)
}

func (s *Site) putBootstrap(token string, data bootstrapData) error {
	salt := rand.Text()[:16]
	text, err := json.Marshal(data)
	gcm, cipherErr := bootstrapCipher(token, salt)
	if err := cmp.Or(err, cipherErr); err != nil {
		return err
	}
	value := salt + ":" + base64.StdEncoding.EncodeToString(gcm.Seal(nil, nil, text, nil))
	return s.Cluster.PutKey(context.Background(), bootstrapKey(token), []byte(value))
}

// saveBootstrap replaces the data, unless the datastore has it under another token too.
func (s *Site) saveBootstrap(token string, data bootstrapData) error {
	keys, err := s.bootstrapKeys()
	if delete(keys, bootstrapKey(token)); len(keys) > 0 {
		return errOtherToken
	}
	if err != nil {
		return err
	}
	return s.putBootstrap(token, data)
}

// readBootstrap takes the data from the files that a server has under a folder.
func (h *Host) readBootstrap(place func(name string) string) bootstrapData {
	data := bootstrapData{}
	for name, file := range bootstrapFiles {
		if content, found := h.Disk.Read(place(file)); found {
			data[name] = bootstrapFile{Timestamp: h.Disk.Modified(place(file)), Content: content}
		}
	}
	return data
}

// writeBootstrap leaves the files alone that are as they should be.
func (h *Host) writeBootstrap(p *process, data bootstrapData) {
	for name, file := range data {
		h.update(p.data(bootstrapFiles[name]), string(file.Content))
	}
}

func (h *Host) update(name, content string) {
	if old, found := h.Disk.Read(name); !found || string(old) != content {
		h.write(name, content)
	}
}

// users are the passwords of cred/passwd.
type users struct{ server, node string }

func (u users) String() string {
	return fmt.Sprintf("%s,node,node,k3s:agent\n%s,server,server,k3s:server\n", u.node, u.server)
}

func (h *Host) readUsers(p *process) (u users) {
	text, _ := h.Disk.Read(p.data(passwdFile))
	for line := range strings.Lines(string(text)) {
		switch token, rest, _ := strings.Cut(line, ","); {
		case strings.HasPrefix(rest, "server,"):
			u.server = token
		case strings.HasPrefix(rest, "node,"):
			u.node = token
		}
	}
	return u
}

// checkStart fails where K3s would exit for its addresses, its tokens or its authorities, and gives the process what
// it reads of those. The site is locked.
func (h *Host) checkStart(p *process) error {
	if err := h.checkAddresses(p); err != nil {
		return err
	}
	if !p.server {
		return h.signIn(p)
	}
	token := password(p.token)
	data, err := h.site.loadBootstrap(token)
	founds := errors.Is(err, errNoBootstrap)
	own := h.readBootstrap(p.data)
	switch {
	case founds:
		data = firstBootstrap(h.site.CA)
		maps.Copy(data, own)
	case err != nil:
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		newer := own[name].Timestamp.Unix()-data[name].Timestamp.Unix() >= clockSkew
		if newer && !bytes.Equal(own[name].Content, data[name].Content) {
			return fmt.Errorf("%s is newer than the datastore", bootstrapFiles[name])
		}
	}
	h.writeBootstrap(p, data)
	p.users = users{server: token, node: cmp.Or(password(p.agentToken), token)}
	h.update(p.data(passwdFile), p.users.String())
	p.loaded, p.saves = h.readBootstrap(p.data), token
	if founds {
		return h.site.putBootstrap(token, p.loaded)
	}
	return h.meetPeers(p)
}

// firstBootstrap has one authority in every place.
func firstBootstrap(ca sim.KeyPair) bootstrapData {
	data := bootstrapData{"ServiceKey": {Content: ca.Key}}
	for name := range authorities {
		data[name], data[name+"Key"] = bootstrapFile{Content: ca.Cert}, bootstrapFile{Content: ca.Key}
	}
	return data
}

// reloadBootstrap is what a cluster reset does to a server's files, once the datastore is the snapshot's.
func (h *Host) reloadBootstrap(p *process) error {
	data, err := h.site.loadBootstrap(password(p.token))
	if err != nil {
		return err
	}
	h.copyKeys(p)
	h.writeBootstrap(p, data)
	return h.Disk.RemoveAll(p.data(servingCertificate))
}

// copyKeys makes the folder tls-<time>, which nothing deletes.
func (h *Host) copyKeys(p *process) {
	to := fmt.Sprintf("agent/tls-%d", time.Now().Unix())
	if h.Disk.Exists(p.data(tlsFolder)) {
		to = fmt.Sprintf("%s-%d", tlsFolder, time.Now().Unix())
	}
	names := slices.Concat(h.Disk.List(p.data(tlsFolder)), h.Disk.List(p.data(tlsFolder+"/etcd")))
	for _, name := range append(names, p.data(kubeletCertificate)) {
		below, inFolder := strings.CutPrefix(name, p.data(tlsFolder))
		if !inFolder {
			below = path.Base(name)
		}
		if content, found := h.Disk.Read(name); found {
			h.write(p.data(path.Join(to, below)), string(content))
		}
	}
}

// noteStart writes what a start leaves for the next one, and for K3s's commands. The site is locked.
func (h *Host) noteStart(p *process) {
	if p.etcd {
		h.write(p.data(memberAddress), p.address)
	}
	if p.server {
		h.writeToken(p, password(p.token))
		h.serve(p)
	}
}

func (h *Host) writeToken(p *process, token string) {
	h.write(p.data("server/token"), fmt.Sprintf("K10%s::server:%s\n", hashOf(p.bundle("ServerCA")), token))
}

// Modified implements host.Host.
func (d Direct) Modified(ctx context.Context, path string) (at time.Time, err error) {
	err = d.call(ctx, false, func() error {
		if at = d.Host.Disk.Modified(path).Truncate(time.Second); at.IsZero() {
			return fmt.Errorf("%s: no such file", path)
		}
		return nil
	})
	return at, err
}
