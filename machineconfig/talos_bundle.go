package machineconfig

import (
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talosdoc"
)

var bundleFields = []string{
	"cluster.id", "cluster.secret", "secrets.bootstraptoken", "trustdinfo.token",
	"certs.etcd.crt", "certs.etcd.key", "certs.k8s.crt", "certs.k8s.key",
	"certs.k8saggregator.crt", "certs.k8saggregator.key", "certs.k8sserviceaccount.key",
	"certs.os.crt", "certs.os.key",
}

// loadBundle reads the secrets bundle. It never invents one, as machinery would.
func loadBundle(c *clusters.Cluster) (*secrets.Bundle, clusters.Problems) {
	refuse := func(reason string) (*secrets.Bundle, clusters.Problems) {
		return nil, clusters.Problems{{
			Position: c.Position("talos.secrets"),
			Message:  "the secrets bundle " + reason,
			Hint:     `talos.secrets names a file in the form that "talosctl gen secrets" writes`,
		}}
	}
	documents, err := talosdoc.Parse(c.Talos.Secrets)
	if err != nil || len(documents) != 1 {
		return refuse("is not one YAML document")
	}
	root := documents[0].Node
	var missing []string
	for _, field := range bundleFields {
		if talosdoc.Text(root, strings.Split(field, ".")...) == "" {
			missing = append(missing, field)
		}
	}
	if len(missing) > 0 {
		return refuse("lacks " + strings.Join(missing, ", "))
	}
	var bundle secrets.Bundle
	if root.Decode(&bundle) != nil {
		return refuse("holds a certificate or a key that is not base64")
	}
	keys := *bundle.Secrets
	if keys.SecretboxEncryptionSecret == "" && keys.AESCBCEncryptionSecret == "" {
		return refuse("lacks secrets.secretboxencryptionsecret")
	}
	if c.Placeholders {
		return &bundle, nil
	}

	// Validate refuses two encryption keys, which a cluster that has changed over does have.
	checked := bundle
	checked.Secrets = &secrets.Secrets{BootstrapToken: keys.BootstrapToken, SecretboxEncryptionSecret: "present"}
	if err := checked.Validate(); err != nil {
		field, _, _ := strings.Cut(messagesOf(err)[0], " ")
		return refuse("has an invalid " + field)
	}
	return &bundle, nil
}
