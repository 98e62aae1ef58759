package talhelper

import (
	"cmp"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const defaultInstaller = `{{.RegistryURL}}/{{.Mode}}-installer{{if .Secureboot}}-secureboot{{end}}/{{.ID}}:{{.Version}}`

// installerData is what imageFactory.installerURLTmpl can refer to.
type installerData struct {
	RegistryURL, Mode, ID, Version string
	Secureboot                     bool
}

// chooseImages returns each node's installer image, and gives the nodes the settings that name it.
func (s *source) chooseImages(nodes []node) ([]string, error) {
	// Loading the draft checks the cluster's fields, and hashes each schematic.
	for _, n := range nodes {
		yamlnode.Set(n.Settings, cmp.Or(n.get("schematic"), yamlnode.At(yamlnode.Map(), "customization")), "schematic")
	}
	loaded, _, err := s.draft.Try()
	if loaded == nil {
		return nil, err
	}
	schematics := map[string]*yamlnode.Node{}
	for i, n := range nodes {
		schematics[loaded.Nodes[i].Schematic.ID] = yamlnode.Get(n.Settings, "schematic")
		yamlnode.Delete(n.Settings, "schematic")
	}

	version := yamlnode.Text(s.draft.Spec, "talos", "version")
	template := yamlnode.Get(s.root, "imageFactory", "installerURLTmpl")
	images := make([]string, len(nodes))
	for i, n := range nodes {
		id, machine := loaded.Nodes[i].Schematic.ID, n.get("machineSpec")
		var secret bool
		images[i], secret, err = s.execute(cmp.Or(yamlnode.Text(template), defaultInstaller), installerData{
			RegistryURL: s.registry(), ID: id, Version: version,
			Mode: cmp.Or(yamlnode.Text(machine, "mode"), "metal"), Secureboot: yamlnode.True(machine, "secureboot"),
		})
		if err != nil {
			s.failTemplate(template, err, secret || len(s.hidden[template]) > 0)
		}
		s.needsRevealing(template, "is part of an image's name")
		if url := n.get("talosImageURL"); yamlnode.Text(url) != "" {
			s.needsRevealing(url, "is part of an image's name")
			images[i] = url.Value + ":" + version
		}
		used := s.draft.SetImage(n.Node, installer.Parse(images[i]).Repository, schematics)
		if used != id && n.get("schematic") != nil {
			s.note(n.get("schematic"),
				"this schematic is not carried over, because talosImageURL or installerURLTmpl names the image")
		}
	}
	return images, s.Err()
}

// followPatchedImages names in the spec any image that a patch puts in place of the generated one,
// so that an upgrade installs that image and keeps its extensions.
func (s *source) followPatchedImages(generated, patched []importer.Config) {
	for i, n := range s.draft.Nodes {
		before, after := installer.Parse(generated[i].InstallImage()), installer.Parse(patched[i].InstallImage())
		if after.Repository != "" && after.Repository != before.Repository {
			s.draft.SetImage(n, after.Repository, nil)
		}
	}
}
