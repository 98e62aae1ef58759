package clusters

import (
	"crypto/tls"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// PreviousTalosSecrets is what one rotation has replaced. What it left alone is empty.
type PreviousTalosSecrets struct {
	TalosCA, KubernetesCA TalosAuthority
	// BootstrapToken was cluster.token, and TrustdToken was machine.token.
	BootstrapToken, TrustdToken string
}

// TalosAuthority is a certificate authority of a Talos secrets bundle, as PEM.
type TalosAuthority struct {
	Certificate, Key []byte
}

// previousKeys are the places of a bundle that a rotation replaces.
var previousKeys = []string{
	"certs.os.crt", "certs.os.key", "certs.k8s.crt", "certs.k8s.key", "secrets.bootstraptoken", "trustdinfo.token",
}

const previousHint = `"gitopsctl secrets rotate" writes this list; an entry is deleted whole, or left as it is`

func (l *loader) previousTalosSecrets(list *yamltree.Node) (previous []PreviousTalosSecrets) {
	if list.IsSet() && list.Kind != yamltree.List {
		l.fail(list, previousHint, "previous must be a list, not %s", list.Kind)
	}
	for _, entry := range list.Elements() {
		if !l.checkPreviousKeys(entry) {
			continue
		}
		previous = append(previous, PreviousTalosSecrets{
			TalosCA: l.previousAuthority(entry, "os"), KubernetesCA: l.previousAuthority(entry, "k8s"),
			BootstrapToken: entry.Get("secrets").Get("bootstraptoken").Text(),
			TrustdToken:    entry.Get("trustdinfo").Get("token").Text(),
		})
	}
	return previous
}

// checkPreviousKeys checks the value at a path of an entry. It quotes no key, since a mistyped line can turn a
// secret into one.
func (l *loader) checkPreviousKeys(value *yamltree.Node, path ...string) bool {
	known := value.Text() != "" && slices.Contains(previousKeys, strings.Join(path, "."))
	if !known && len(value.Fields()) == 0 {
		l.fail(value, previousHint, "an entry of previous holds values for certs.os, certs.k8s, "+
			"secrets.bootstraptoken and trustdinfo.token, and nothing else")
		return false
	}
	return !slices.ContainsFunc(value.Fields(), func(field yamltree.Entry) bool {
		return !l.checkPreviousKeys(field.Value, append(path, field.Key)...)
	})
}

func (l *loader) previousAuthority(entry *yamltree.Node, name string) TalosAuthority {
	pair := entry.Get("certs").Get(name)
	if !pair.IsSet() {
		return TalosAuthority{}
	}
	certificate, certificateErr := base64.StdEncoding.DecodeString(pair.Get("crt").Text())
	key, keyErr := base64.StdEncoding.DecodeString(pair.Get("key").Text())
	whole := certificateErr == nil && keyErr == nil && len(certificate) > 0 && len(key) > 0
	if whole && !l.placeholders {
		_, err := tls.X509KeyPair(certificate, key)
		whole = err == nil
	}
	if !whole {
		l.fail(pair, previousHint, "certs.%s in previous is not a certificate with its key, in base64", name)
	}
	return TalosAuthority{Certificate: certificate, Key: key}
}
