package importer

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	// DefaultFactory is the host of Sidero's image factory.
	DefaultFactory = "factory.talos.dev"
	// StockInstaller is the image of a node that has no image settings.
	StockInstaller = "ghcr.io/siderolabs/installer"
)

var factoryImage = regexp.MustCompile(`^(.+)/([a-z0-9-]+)-installer(-secureboot)?/([0-9a-f]{64})$`)

// SetImage gives a node the settings that name an installer image, whose tag is left to talos.version.
// schematics maps the IDs that are known to their YAML. It returns the ID of the schematic that it used, if any.
func (d *Draft) SetImage(node *Node, repository string, schematics map[string]*yamlnode.Node) string {
	for _, key := range []string{"installImage", "schematic", "platform", "secureBoot"} {
		yamlnode.Delete(node.Settings, key)
	}
	// From Talos 1.14, a node without settings gets the factory's build with no customization.
	talos := &clusters.Talos{Version: yamlnode.Text(d.seenBy([]*Node{node}).Spec, "talos", "version")}
	talos.Factory = d.factory()
	if plain := installer.Parse(installer.Image(talos, clusters.Node{})); repository == plain.Repository {
		return plain.Schematic
	} else if repository == StockInstaller {
		return ""
	}
	parts := factoryImage.FindStringSubmatch(repository)
	if parts == nil || parts[1] != d.factory() {
		yamlnode.Set(node.Settings, yamlnode.String(repository), "installImage")
		return ""
	}
	platform, secureBoot, id := parts[2], parts[3] != "", parts[4]
	yamlnode.Set(node.Settings, cmp.Or(schematics[id], yamlnode.String(id)), "schematic")
	if platform != "metal" {
		yamlnode.Set(node.Settings, yamlnode.String(platform), "platform")
	}
	if secureBoot {
		yamlnode.Set(node.Settings, yamlnode.Bool(true), "secureBoot")
	}
	return id
}

// factory returns the image factory's host.
func (d *Draft) factory() string {
	factory := cmp.Or(yamlnode.Text(d.Spec, "talos", "factory"), DefaultFactory)
	if _, host, ok := strings.Cut(factory, "://"); ok {
		return host
	}
	return factory
}

// versionedImages maps the place of each image to the section whose version it normally has.
var versionedImages = [][2]string{
	{"machine.install.image", "talos"},
	{"machine.kubelet.image", "kubernetes"},
	{"cluster.apiServer.image", "kubernetes"},
	{"cluster.controllerManager.image", "kubernetes"},
	{"cluster.scheduler.image", "kubernetes"},
	{"cluster.proxy.image", "kubernetes"},
}

// NotePinnedImages lists the images that a change of the spec's versions will not reach.
func (d *Draft) NotePinnedImages(configs []Config) {
	for i, c := range configs {
		main, spec := c.OldForm().Main(), d.seenBy(d.Nodes[i:i+1]).Spec
		for _, place := range versionedImages {
			image := yamlnode.Text(main, strings.Split(place[0], ".")...)
			name := c.Documents().Home(talosdoc.Path(place[0]))
			hasVersion := strings.HasPrefix(installer.Parse(image).Version, yamlnode.Text(spec, place[1], "version"))
			if image != "" && (strings.Contains(image, "@") || !hasVersion) {
				d.Note("a patch pins %s, which will not follow %s.version until you take it out", name, place[1])
			}
		}
	}
}

// InstallerRelease returns the release of Talos that the installer's tag names, if it names one.
func (c Config) InstallerRelease() (version.Version, bool) {
	image := installer.Parse(c.InstallImage())
	release, named := image.Release()
	// Any other suffix tells someone's own build of the release.
	if tag, err := version.Parse(image.Version); err == nil && preRelease.MatchString(tag.Pre) {
		release.Pre = tag.Pre
	}
	return release, named
}

var preRelease = regexp.MustCompile(`^(alpha|beta|rc)\.\d+$`)
