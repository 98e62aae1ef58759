package importer

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/importer/tree"
)

const (
	// DefaultFactory is the host of Sidero's image factory.
	DefaultFactory = "factory.talos.dev"
	// StockInstaller is the image of a node that has no image settings.
	StockInstaller = "ghcr.io/siderolabs/installer"
)

var factoryImage = regexp.MustCompile(`^(.+)/([a-z0-9-]+)-installer(-secureboot)?/([0-9a-f]{64})$`)

// SetImage gives a node the settings that name an installer image, in a form that follows talos.version.
// schematics maps the IDs that are known to their YAML. It returns the ID of the schematic that it used, if any.
func (d *Draft) SetImage(node *Node, image string, schematics map[string]*tree.Node) string {
	repository, current := strings.CutSuffix(image, ":"+tree.Value(d.Spec, "talos", "version"))
	if !current {
		d.Note("the installer image of %s is not tagged with talos.version, so it will not follow that field", node.Name.Value)
	}
	if repository == StockInstaller {
		return ""
	}
	factory := cmp.Or(tree.Value(d.Spec, "talos", "factory"), DefaultFactory)
	if _, host, ok := strings.Cut(factory, "://"); ok {
		factory = host
	}
	parts := factoryImage.FindStringSubmatch(repository)
	if parts == nil || parts[1] != factory {
		tree.Set(node.Settings, tree.Text(repository), "installImage")
		return ""
	}
	platform, secureBoot, id := parts[2], parts[3] != "", parts[4]
	tree.Set(node.Settings, cmp.Or(schematics[id], tree.Text(id)), "schematic")
	if platform != "metal" {
		tree.Set(node.Settings, tree.Text(platform), "platform")
	}
	if secureBoot {
		tree.Set(node.Settings, tree.Bool(true), "secureBoot")
	}
	return id
}
