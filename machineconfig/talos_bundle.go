package machineconfig

import (
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// loadBundle reads the secrets bundle. It never invents one, as machinery would.
func loadBundle(c *clusters.Cluster) (*secrets.Bundle, clusters.Problems) {
	refuse := func(reason string) (*secrets.Bundle, clusters.Problems) {
		return nil, clusters.Problems{{
			Position: c.Position("talos.secrets"),
			Message:  "the secrets bundle " + reason,
			Hint:     `talos.secrets names a file in the form that "talosctl gen secrets" writes`,
		}}
	}
	var bundle secrets.Bundle
	if yaml.Unmarshal(c.Talos.Secrets, &bundle) != nil {
		return refuse("holds a certificate or a key that is not base64")
	}
	if bundle.Cluster == nil || bundle.Secrets == nil || bundle.TrustdInfo == nil || bundle.Certs == nil {
		return refuse("is not whole")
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
