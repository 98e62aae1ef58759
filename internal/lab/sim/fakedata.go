package sim

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"maps"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/lab/fakekube"
)

const (
	// secretboxKeyName is what Talos calls its key.
	secretboxKeyName = "key2"
	sealedPrefix     = "k8s:enc:secretbox:v1:" + secretboxKeyName + ":"
	secretsFolder    = "/registry/secrets/"
)

// FakeData is the datastore of a cluster without sockets.
type FakeData struct {
	// Secretbox, if set, is the key of 32 bytes with which Secrets are stored.
	Secretbox []byte

	api *fakekube.Server
}

// NewFakeData makes the server's objects a datastore, and gives it the namespace that tells clusters apart.
func NewFakeData(api *fakekube.Server) (*FakeData, error) {
	d := &FakeData{api: api}
	return d, d.replace(nil)
}

// Snapshot implements Datastore.
func (d *FakeData) Snapshot(_ context.Context, to io.Writer) error {
	keys, revision, err := d.export()
	if err != nil {
		return err
	}
	return WriteSnapshot(to, keys, revision)
}

// Keys implements Datastore.
func (d *FakeData) Keys(_ context.Context, prefix string) (keys map[string][]byte, err error) {
	keys = d.api.Raw()
	if strings.HasPrefix(prefix, "/registry/") || strings.HasPrefix("/registry/", prefix) {
		keys, _, err = d.export()
	}
	maps.DeleteFunc(keys, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
	return keys, err
}

func (d *FakeData) export() (map[string][]byte, int64, error) {
	keys, revision, err := d.api.Export()
	for key, value := range keys {
		if d.Secretbox != nil && strings.HasPrefix(key, secretsFolder) && !bytes.HasPrefix(value, []byte("k8s:enc:")) {
			var nonce [24]byte
			_, _ = rand.Read(nonce[:])
			keys[key] = secretbox.Seal(append([]byte(sealedPrefix), nonce[:]...), value, &nonce, d.key())
		}
	}
	return keys, revision, err
}

func (d *FakeData) key() *[32]byte { return (*[32]byte)(d.Secretbox) }

func (d *FakeData) set(_ context.Context, key string, value []byte) error {
	d.api.SetRaw(key, value)
	return nil
}

func (d *FakeData) restore(snapshot []byte, skipHash bool) error {
	keys, revision, err := ReadSnapshot(snapshot, skipHash)
	if err != nil {
		return err
	}
	return d.load(keys, revision)
}

func (d *FakeData) replace(keys map[string][]byte) error {
	return d.load(maps.Clone(keys), int64(len(keys)))
}

// load leaves a Secret of another key sealed, so that the API does not show it.
func (d *FakeData) load(keys map[string][]byte, revision int64) error {
	for key, value := range keys {
		if box, sealed := bytes.CutPrefix(value, []byte(sealedPrefix)); sealed && d.Secretbox != nil && len(box) > 24 {
			if plain, opens := secretbox.Open(nil, box[24:], (*[24]byte)(box), d.key()); opens {
				keys[key] = plain
			}
		}
	}
	if err := d.api.Import(keys, revision); err != nil || keys["/registry/namespaces/kube-system"] != nil {
		return err
	}
	_, err := d.api.Client(nil).Typed.CoreV1().Namespaces().Create(context.Background(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}, metav1.CreateOptions{})
	return err
}
