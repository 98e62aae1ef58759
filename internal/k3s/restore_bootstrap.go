package k3s

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
)

// bootstrapPrefix begins the one key under which a datastore holds the cluster's authorities and tokens.
const bootstrapPrefix = "/bootstrap/"

// bootstrapKey is that key's name under a server token.
func bootstrapKey(token string) string {
	sum := sha256.Sum256([]byte(token))
	return fmt.Sprintf("%s%x", bootstrapPrefix, sum[:6])
}

// bootstrapFiles are those files in that key's value that a restore needs to know.
type bootstrapFiles struct {
	PasswdFile, ServerCA struct{ Content []byte }
}

// openBootstrap decrypts that value, which is a salt, a colon, and in base64 a nonce and the sealed text.
func openBootstrap(token string, value []byte) (files bootstrapFiles, err error) {
	const rounds, keySize = 4096, 32
	salt, encoded, _ := bytes.Cut(value, []byte(":"))
	sealed, err := base64.StdEncoding.DecodeString(string(encoded))
	if err != nil {
		return files, err
	}
	key, err := pbkdf2.Key(sha1.New, token, salt, rounds, keySize)
	if err != nil {
		return files, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return files, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return files, err
	}
	text, err := gcm.Open(nil, nil, sealed, nil)
	if err != nil {
		return files, err
	}
	if json.Unmarshal(text, &files) != nil {
		// The parser's message may quote a key.
		return files, errors.New("it is in an unknown form")
	}
	return files, nil
}
