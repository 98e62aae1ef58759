package talos

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"golang.org/x/crypto/chacha20poly1305"
	"google.golang.org/grpc/codes"
)

// A live change replaces the only copy of a node's config, and may take the Kubernetes API down. So the former config
// waits in the node's META until the change has settled. Any reader of the node's API can list META, and no disk
// encryption covers it, so the value is sealed with a key from that of the Talos CA.

const (
	// wayBackPrefix tells our value from the user's own, and gives its version.
	wayBackPrefix = "gitopsctl-undo-1:"
	// mostKept is half of META, in which Talos needs room of its own.
	mostKept = 128 << 10
)

// wayBack is what any run needs to undo a live change.
type wayBack struct {
	ID     string `json:"id"`
	Former string `json:"former"`
	// Tried and After are the digests of the node's condition after the change's network part, and after all of it.
	Tried string `json:"tried,omitempty"`
	After string `json:"after"`
	// Wanted is the digest of the condition that the spec asked for.
	Wanted string `json:"wanted"`
	// MadeManifestsDue is true if no sync of Talos's manifests was owed before the change.
	MadeManifestsDue bool `json:"madeManifestsDue,omitempty"`

	former *config
}

// leadsFrom reports whether a node is in a condition that the change has put it in.
func (w *wayBack) leadsFrom(live condition) bool {
	return live.digest() == w.After || live.digest() == w.Tried
}

func wayBackCipher(secret []byte) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, secret, nil, wayBackPrefix, chacha20poly1305.KeySize)
	if err != nil {
		return nil, err
	}
	return chacha20poly1305.NewX(key)
}

// seal ties the value to one node.
func (w *wayBack) seal(secret []byte, node string) (string, error) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	aead, err := wayBackCipher(secret)
	if err := errors.Join(err, json.NewEncoder(packer).Encode(w), packer.Close()); err != nil {
		return "", err
	}
	nonce := make([]byte, aead.NonceSize())
	_, _ = rand.Read(nonce)
	return wayBackPrefix + base64.StdEncoding.EncodeToString(aead.Seal(nonce, nonce, packed.Bytes(), []byte(node))), nil
}

// openWayBack returns nil for a value that is damaged, another node's, or sealed with another secret.
func openWayBack(value string, secret []byte, node string) *wayBack {
	sealed, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(value, wayBackPrefix))
	aead, keyErr := wayBackCipher(secret)
	if err != nil || keyErr != nil || len(sealed) < aead.NonceSize() {
		return nil
	}
	packed, err := aead.Open(nil, sealed[:aead.NonceSize()], sealed[aead.NonceSize():], []byte(node))
	if err != nil {
		return nil
	}
	var w wayBack
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil || json.NewDecoder(unpacker).Decode(&w) != nil {
		return nil
	}
	if w.former, err = parseConfig([]byte(w.Former)); err != nil {
		return nil
	}
	return &w
}

// findWayBack returns the key of META that holds one and its value, or else a key that is free. That is 0 if none is.
func findWayBack(values map[string]string) (key uint8, value string) {
	for _, candidate := range slices.Backward(userKeys) {
		switch held, used := values[runtime.MetaKeyTagToID(candidate)]; {
		case strings.HasPrefix(held, wayBackPrefix):
			return candidate, held
		case !used:
			key = candidate
		}
	}
	return key, ""
}

// readWayBack returns nil if the node holds none that opens.
func (n *node) readWayBack(ctx context.Context) (kept *wayBack, _ error) {
	err := n.reread(ctx, func(ctx context.Context, c *client.Client) error {
		values, err := readMeta(ctx, c)
		if _, value := findWayBack(values); value != "" {
			kept = openWayBack(value, n.driver.Key(), n.kubeName())
		}
		return err
	})
	return kept, err
}

// storeWayBack replaces what the node holds, or with nil removes it. It is safe to repeat.
func (n *node) storeWayBack(ctx context.Context, w *wayBack) (err error) {
	var value string
	if w != nil {
		if value, err = w.seal(n.driver.Key(), n.kubeName()); err != nil {
			return err
		}
		if len(value) > mostKept {
			return errors.New("the config is too large for META")
		}
	}
	return n.changeMeta(ctx, func(ctx context.Context, c *client.Client, values map[string]string) error {
		switch key, held := findWayBack(values); {
		case w == nil && held == "":
			return nil
		case w == nil:
			return deleteMeta(ctx, c, key)
		case key == 0:
			return errors.New("all three user keys of META are taken")
		default:
			return failed("write to META", c.MetaWrite(ctx, key, []byte(value)))
		}
	})
}

func deleteMeta(ctx context.Context, c *client.Client, key uint8) error {
	if err := failed("delete from META", c.MetaDelete(ctx, key)); !hasCode(err, codes.NotFound) {
		return err
	}
	return nil
}
