package talhelper

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"

	talossecrets "github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// openContent is open for a file of any format, which SOPS tells by its name.
func (s *source) openContent(path string) (*importer.File, error) {
	file, err := s.Open(path)
	extension := filepath.Ext(path)
	switch {
	case err != nil || extension == ".yaml" || extension == ".yml":
		return file, err
	case !file.Secret && !bytes.Contains(file.Plain, []byte("ENC[AES256_GCM,")):
		return file, nil
	}
	// SOPS keeps a file whose format it does not know whole, under "data".
	documents, err := yamlnode.Read(file.Plain)
	keptWhole := err == nil && len(documents) == 1 && yamlnode.Get(documents[0], "data") != nil
	if !file.Secret || extension == ".json" || !keptWhole {
		return nil, fmt.Errorf("%s is encrypted as JSON, dotenv or INI; only SOPS's YAML and binary forms are read",
			path)
	}
	file.Plain = []byte(yamlnode.Text(documents[0], "data"))
	return file, nil
}

// expandFile replaces the variables of a YAML file as talhelper does: it drops the comments,
// writes the rest out again, and works on that text.
func (s *source) expandFile(path string, data []byte) expansion {
	documents, err := yamlnode.Parse(data)
	if err == nil {
		yamlnode.StripComments(yamlnode.List(documents...))
		data, err = yamlnode.Write(documents...)
	}
	if err != nil {
		s.FailYAML(path, err)
		return expansion{}
	}
	x := s.env.expand(string(data))
	if len(x.unset) > 0 {
		yamlnode.Each(yamlnode.List(documents...), func(n *yamlnode.Node) {
			s.report(s.env.expand(n.Value), clusters.Position{File: path, Line: n.Line})
		})
	}
	return x
}

// readBundle carries the secrets file over as it is, and returns its content.
func (s *source) readBundle(needed bool) *talossecrets.Bundle {
	path := s.options.SecretFile
	if found := s.existing("talsecret"); path == "" && len(found) > 0 {
		path = found[len(found)-1]
	}
	if path == "" {
		s.fail(nil, "there is no talsecret.sops.yaml or talsecret.yaml beside it",
			"name the file that holds this cluster's secrets with --secret-file; new ones would lock you out")
		return nil
	}
	file, err := s.OpenBundle(path, needed)
	if err != nil {
		s.fail(nil, err.Error(), "")
		return nil
	}
	if x := s.expandFile(path, file.Plain); len(x.names) > 0 {
		file.Plain, file.Sealed, file.Recipients = []byte(x.value), nil, s.draft.Vars.File.Recipients
		s.draft.Note("%s holds variables; it was encrypted with their values", path)
	}
	bundle := s.CarryBundle(path, filepath.Base(path), file)
	if bundle == nil {
		return nil
	}
	// talhelper gives the older encryption key to workers too, which takes a patch.
	if key := strings.TrimSpace(bundle.Secrets.AESCBCEncryptionSecret); key != "" && s.base == previous {
		s.draft.Vars.Hide("aescbcEncryptionSecret", "", key)
	}
	return bundle
}
