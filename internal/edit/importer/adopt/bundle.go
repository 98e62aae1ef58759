package adopt

import (
	"crypto/rand"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// bundleFields maps each field of a secrets bundle to its place in the old form of a control plane's config.
var bundleFields = [][2]string{
	{"cluster.id", "cluster.id"},
	{"cluster.secret", "cluster.secret"},
	{"secrets.bootstraptoken", "cluster.token"},
	{"trustdinfo.token", "machine.token"},
	{"certs.etcd", "cluster.etcd.ca"},
	{"certs.k8s", "cluster.ca"},
	{"certs.k8saggregator", "cluster.aggregatorCA"},
	{"certs.k8sserviceaccount", "cluster.serviceAccount"},
	{"certs.os", "machine.ca"},
}

// Bundle returns the secrets bundle from which a control plane's config was made.
func (m *Machine) Bundle() *yamlnode.Node {
	bundle, main := yamlnode.Map(), m.Config.OldForm().Main()
	for _, field := range bundleFields {
		to, from := strings.Split(field[0], "."), strings.Split(field[1], ".")
		yamlnode.Set(bundle, yamlnode.Get(main, from...), to...)
	}
	secretbox, aescbc := storageSecrets(m.Config.Documents().StorageKeys())
	for _, key := range [][2]string{{"aescbcencryptionsecret", aescbc}, {"secretboxencryptionsecret", secretbox}} {
		if key[1] != "" {
			yamlnode.Set(bundle, yamlnode.String(key[1]), "secrets", key[0])
		}
	}
	return bundle
}

// storageSecrets picks the two keys that a bundle has room for. Any others, and other names, take a patch.
func storageSecrets(keys []talosdoc.StorageKey) (secretbox, aescbc string) {
	first := func(provider string) string {
		if i := slices.IndexFunc(keys, func(k talosdoc.StorageKey) bool { return k.Provider == provider }); i >= 0 {
			return keys[i].Secret
		}
		return ""
	}
	if secretbox, aescbc = first("secretbox"), first("aescbc"); secretbox+aescbc == "" {
		// A bundle must have a key, even if the cluster uses another provider and this one reaches no node.
		unused := make([]byte, 32)
		_, _ = rand.Read(unused)
		secretbox = base64.StdEncoding.EncodeToString(unused)
	}
	return secretbox, aescbc
}

// Secrets makes secrets the file of a distribution's own, encrypted to the keys of the draft's variables.
func Secrets(d *importer.Draft, distribution string, secrets *yamlnode.Node) error {
	plain, err := yamlnode.Write(secrets)
	d.Files[importer.SecretsFile] = &importer.File{Plain: plain, Secret: true, Recipients: d.Vars.File.Recipients}
	yamlnode.Set(d.Spec, yamlnode.String(importer.SecretsFile), distribution, "secrets")
	return err
}
