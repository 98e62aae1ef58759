package adopt

import (
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// SecretsFile holds the cluster's own secrets.
const SecretsFile = "secrets.sops.yaml"

// bundleFields maps each field of a secrets bundle to its place in the old form of a control plane's config.
var bundleFields = [][2]string{
	{"cluster.id", "cluster.id"},
	{"cluster.secret", "cluster.secret"},
	{"secrets.bootstraptoken", "cluster.token"},
	{"secrets.aescbcencryptionsecret", "cluster.aescbcEncryptionSecret"},
	{"secrets.secretboxencryptionsecret", "cluster.secretboxEncryptionSecret"},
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
	return bundle
}

// Secrets makes secrets the file of a distribution's own, encrypted to the keys of the draft's variables.
func Secrets(d *importer.Draft, distribution string, secrets *yamlnode.Node) error {
	plain, err := yamlnode.Write(secrets)
	d.Files[SecretsFile] = &importer.File{Plain: plain, Secret: true, Recipients: d.Vars.File.Recipients}
	yamlnode.Set(d.Spec, yamlnode.String(SecretsFile), distribution, "secrets")
	return err
}
