package clusters

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strconv"

	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// unseal replaces each ciphertext of a SOPS file by its value or, offline, by a placeholder.
// The values keep the lines that they have in the encrypted file.
func (l *loader) unseal(s *source) bool {
	s.verbatim = false
	l.recipients[s.name] = sops.Readers(s.text)
	var sealed []*yamltree.Node
	for _, document := range s.documents {
		sealed = append(sealed, document.With("sops", nil).MapScalars(func(n *yamltree.Node) *yamltree.Node {
			if sops.TypeOf(n.Value) == "comment" {
				return nil
			}
			return n
		}))
	}
	if l.offline {
		l.placeholders = true
		for i, document := range sealed {
			s.documents[i] = document.MapScalars(func(n *yamltree.Node) *yamltree.Node {
				if sops.TypeOf(n.Value) == "" {
					return n
				}
				return l.secret(placeholder(n))
			})
		}
		l.checkReferences(s, s.text)
		return true
	}

	text, err := sops.Decrypt(s.text)
	if err != nil {
		hint := ""
		if errors.Is(err, sops.ErrNoKey) {
			hint = sops.KeyHint()
		}
		l.fail(s.start(), hint, "cannot decrypt the file: %v", err)
		return false
	}
	plain, err := yamltree.Parse(s.name, text)
	matched := err == nil && len(plain.Documents) == len(sealed)
	for i := 0; matched && i < len(sealed); i++ {
		s.documents[i], matched = l.overlay(sealed[i], plain.Documents[i])
	}
	if !matched {
		l.fail(s.start(), "", "cannot decrypt the file: its layout is not one that sops writes")
		return false
	}
	l.checkReferences(s, text)
	if noSubstitution.Match(text) {
		for i, document := range s.documents {
			s.documents[i] = document.Literal()
		}
	}
	return true
}

// overlay fills a sealed tree from the plain one, and is false if their shapes differ.
func (l *loader) overlay(sealed, plain *yamltree.Node) (*yamltree.Node, bool) {
	var values []*yamltree.Node
	plain.Walk(func(_ []string, n *yamltree.Node) { values = append(values, n) })
	used := 0
	out := sealed.MapScalars(func(n *yamltree.Node) *yamltree.Node {
		if used++; used > len(values) || sops.TypeOf(n.Value) == "" {
			return n
		}
		value := *values[used-1]
		value.Line = n.Line
		return l.secret(&value)
	})
	return out, used == len(values)
}

// placeholder has the type of the value that it stands for. As text, it is valid base64 and a valid DNS label.
func placeholder(n *yamltree.Node) *yamltree.Node {
	digest := sha256.Sum256([]byte(n.Value))
	number := strconv.Itoa(10_000 + int(binary.BigEndian.Uint16(digest[:]))%50_000)
	switch sops.TypeOf(n.Value) {
	case "int":
		return n.WithText(yamltree.Int, number)
	case "float":
		return n.WithText(yamltree.Float, number+".5")
	case "bool":
		return n.WithText(yamltree.Bool, strconv.FormatBool(digest[0]&1 == 1))
	default:
		return n.WithText(yamltree.String, "sealed"+hex.EncodeToString(digest[:13]))
	}
}

// secret returns a scalar marked as one, and lists its text as sensitive.
func (l *loader) secret(n *yamltree.Node) *yamltree.Node {
	out := *n
	out.Secret = true
	if n.Value != "" {
		l.sensitive[n.Value], l.sensitive[l.respelt(n)] = true, true
	}
	return &out
}

// checkPlain refuses ciphertext that nothing can decrypt, and marks the values of a plain secrets file.
func (l *loader) checkPlain(s *source, as use) bool {
	var stray *yamltree.Node
	for i, document := range s.documents {
		document.Walk(func(_ []string, n *yamltree.Node) {
			if stray == nil && sops.TypeOf(n.Value) != "" {
				stray = n
			}
		})
		if as.secret {
			s.documents[i] = document.MapScalars(l.secret)
		}
	}
	l.checkReferences(s, s.text)
	if stray != nil {
		l.fail(stray, "an encrypted value opens only in the file that it was encrypted in",
			"the value is encrypted, but the file has no sops section")
	} else if as.secret {
		l.warn(s.start(), `run "gitopsctl secrets encrypt `+s.name+`" before you commit it`,
			"the secrets are not encrypted")
	}
	return stray == nil
}

// bundleKeys are what every Talos secrets bundle has.
var bundleKeys = []string{
	"cluster.id", "cluster.secret", "secrets.bootstraptoken", "trustdinfo.token",
	"certs.etcd.crt", "certs.etcd.key", "certs.k8s.crt", "certs.k8s.key",
	"certs.k8saggregator.crt", "certs.k8saggregator.key", "certs.k8sserviceaccount.key", "certs.os.crt", "certs.os.key",
}

func (l *loader) talosSecrets(c *Cluster, at *yamltree.Node) {
	bundle := l.clusterSecrets(c, at)
	if bundle == nil {
		return
	}
	for _, key := range bundleKeys {
		if n, rest := bundle.Find(key); rest != "" || n.Text() == "" {
			l.fail(n, `it must be what "talosctl gen secrets" writes`, "the secrets bundle has no %s", key)
			return
		}
	}
	c.Talos.Previous = l.previousTalosSecrets(bundle.Get("previous"))
	c.Talos.Secrets = l.encode(bundle.With("previous", nil))
}

// SecretsFile returns the file that talos.secrets or k3s.secrets names, as a path from the fleet's root.
func (c *Cluster) SecretsFile() string {
	section := "talos"
	if c.K3s != nil {
		section = "k3s"
	}
	at := c.origin.Get(section).Get("secrets")
	if at == nil {
		return ""
	}
	return pathNamedBy(at)
}

// clusterSecrets reads the distribution's secrets. Whoever can read those may read its snapshots.
func (l *loader) clusterSecrets(c *Cluster, at *yamltree.Node) *yamltree.Node {
	s := l.open(at, asSecrets)
	if s == nil {
		return nil
	}
	var recipients []string
	if s.encrypted {
		recipients = sops.Recipients(s.text)
	} else if rule, err := sops.RuleFor(l.fsys, s.name); err == nil {
		recipients = rule.Recipients
	}
	c.Rollout.Snapshots.Recipients = sops.Native(recipients)
	return l.onlyMap(s)
}

func (l *loader) encode(documents ...*yamltree.Node) []byte {
	text, err := yamltree.Encode(documents...)
	if err != nil {
		l.fail(documents[0], "", "the value cannot be written as YAML")
	}
	return text
}
