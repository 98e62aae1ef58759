package importer

import (
	"bytes"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// OpenBundle reads a Talos secrets file, to be carried over as it is.
// If no key opens it and its values are not needed, a throwaway bundle stands in while the spec is checked.
func (r *Reader) OpenBundle(path string, needed bool) (*File, error) {
	file, err := r.Open(path)
	if err != nil && file != nil && !needed && !bytes.Contains(file.Sealed, []byte("aescbcencryptionsecret")) {
		file.Plain, err = throwawayBundle()
	}
	if err != nil {
		return nil, err
	}
	if vars := &r.draft.Vars; !file.Secret {
		file.Secret, file.Sealed = true, file.Plain
		vars.Public = slices.DeleteFunc(vars.Public, func(text string) bool { return text == string(file.Plain) })
	}
	return file, nil
}

// CarryBundle makes the file from path the draft's talos.secrets, under a name.
// It returns its content, or nil after a problem.
func (r *Reader) CarryBundle(path, name string, file *File) *secrets.Bundle {
	if name == SpecFile || name == VarsFile {
		name = "talsecret.sops.yaml"
	}
	r.draft.Files[name] = file
	yamlnode.Set(r.draft.Spec, yamlnode.String(name), "talos", "secrets")

	if _, err := yamlnode.Read(file.Plain); err != nil {
		r.FailYAML(path, err)
		return nil
	}
	bundle := &secrets.Bundle{Clock: secrets.NewClock()}
	err := yaml.Unmarshal(file.Plain, bundle)
	complete := bundle.Cluster != nil && bundle.Secrets != nil && bundle.TrustdInfo != nil && bundle.Certs != nil
	if err != nil || !complete {
		r.Fail(clusters.Position{File: path}, "this is not a Talos secrets bundle", "")
		return nil
	}
	return bundle
}

func throwawayBundle() ([]byte, error) {
	// This contract's service account key is ECDSA, which is quick to make.
	bundle, err := secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(bundle)
}
