package talos

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/json"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// encryptedPrefix starts each value that an API server has encrypted. The provider, its version and the key's name
// follow, each before a colon.
const encryptedPrefix = "k8s:enc:"

// sealing is one way in which a snapshot's values are stored.
type sealing struct {
	provider, name string
	// secrets is true for Secrets, and false for any other resource.
	secrets bool
}

// sealed is a stored value without its prefix, and its key in etcd.
type sealed struct {
	key  string
	data []byte
}

func sealingOf(key string, value []byte) (sealing, sealed) {
	how := sealing{provider: talosdoc.Plain, secrets: strings.HasPrefix(key, secretsPrefix)}
	rest, encrypted := bytes.CutPrefix(value, []byte(encryptedPrefix))
	if !encrypted {
		return how, sealed{}
	}
	parts := bytes.SplitN(rest, []byte(":"), 4)
	if len(parts) < 4 {
		return how, sealed{}
	}
	how.provider, how.name = string(parts[0]), string(parts[2])
	return how, sealed{key, parts[3]}
}

// opens reports whether the key decrypts the value. A KMS is taken at its name, since only the cluster can ask it.
func opens(key talosdoc.StorageKey, value sealed) bool {
	if key.Provider == "kms" {
		return true
	}
	secret, err := base64.StdEncoding.DecodeString(key.Secret)
	if err != nil {
		return false
	}
	if key.Provider == "secretbox" {
		const nonceSize, keySize = 24, 32
		if len(secret) != keySize || len(value.data) < nonceSize {
			return false
		}
		_, ok := secretbox.Open(nil, value.data[nonceSize:], (*[nonceSize]byte)(value.data), (*[keySize]byte)(secret))
		return ok
	}
	block, err := aes.NewCipher(secret)
	switch {
	case err != nil:
		return false
	case key.Provider == "aescbc":
		return opensCBC(block, value.data)
	case key.Provider == "aesgcm":
		gcm, err := cipher.NewGCM(block)
		if err != nil || len(value.data) < gcm.NonceSize() {
			return false
		}
		_, err = gcm.Open(nil, value.data[:gcm.NonceSize()], value.data[gcm.NonceSize():], []byte(value.key))
		return err == nil
	}
	return false
}

// opensCBC goes by what comes out, since this mode has no check of its own, and a wrong key can give good padding.
func opensCBC(block cipher.Block, data []byte) bool {
	if len(data) < 2*aes.BlockSize || len(data)%aes.BlockSize != 0 {
		return false
	}
	plain := make([]byte, len(data)-aes.BlockSize)
	cipher.NewCBCDecrypter(block, data[:aes.BlockSize]).CryptBlocks(plain, data[aes.BlockSize:])
	padding := plain[len(plain)-1]
	plain, padded := bytes.CutSuffix(plain, bytes.Repeat([]byte{padding}, int(padding)))
	const protobuf, cbor = "k8s\x00", "\xd9\xd9\xf7"
	return padded && padding > 0 &&
		(bytes.HasPrefix(plain, []byte(protobuf)) || bytes.HasPrefix(plain, []byte(cbor)) || json.Valid(plain))
}
