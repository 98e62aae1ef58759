package adopt

import (
	"cmp"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
)

// setImage names the image that the node runs. "talosctl upgrade" leaves the config's own behind,
// and an upgrade to that one would lose extensions, or the platform.
func setImage(d *importer.Draft, node *importer.Node, m *Machine) {
	configured := m.Config.InstallImage()
	ref := installer.Parse(cmp.Or(configured, importer.StockInstaller))
	switch {
	case m.Schematic == "" || m.Schematic == ref.Schematic:
	case ref.Schematic != "":
		ref.Repository = strings.TrimSuffix(ref.Repository, ref.Schematic) + m.Schematic
	case ref.Repository == importer.StockInstaller && m.Schematic != installer.EmptySchematic:
		ref.Repository = installer.FromFactory("", "metal", m.Schematic, false)
	}
	if installer.Clash(m.Platform, ref.Platform) {
		ref.Repository = forPlatform(installer.Parse(ref.Repository), m.Platform)
	}
	d.SetImage(node, ref.Repository, nil)
	d.Vars.Public = append(d.Vars.Public, configured)
	if configured != "" && installer.Parse(configured).Repository != ref.Repository {
		d.Note("the config's installer names another schematic or platform than the one that runs; " +
			"the spec names the running one, so take out the patch that keeps the other")
	}
}

// forPlatform returns the repository of the same build for another platform. The stock installer is for metal only.
func forPlatform(image installer.Reference, platform string) string {
	schematic := cmp.Or(image.Schematic, installer.EmptySchematic)
	return installer.FromFactory(image.Factory(), strings.ToLower(platform), schematic, image.SecureBoot)
}
