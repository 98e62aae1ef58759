// Package installer names the image that installs or upgrades Talos on a node.
// Rendering, upgrades and the list of artifacts all resolve it here. It touches no file and no network.
package installer

import (
	"cmp"
	"path"
	"regexp"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const (
	// EmptySchematic is the ID of the factory's build with no customization.
	EmptySchematic = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"

	publicFactory = "factory.talos.dev"
	// Stock is the repository of the installer that no factory has built.
	Stock = "ghcr.io/siderolabs/installer"
)

// Image returns a node's installer at the version that it should run, before any patch.
func Image(talos *clusters.Talos, node clusters.Node) string {
	release := (&clusters.Cluster{Talos: talos}).VersionOf(node)
	if node.InstallImage != "" {
		if strings.ContainsAny(path.Base(node.InstallImage), ":@") {
			return node.InstallImage
		}
		return node.InstallImage + ":" + release
	}
	platform := cmp.Or(node.Platform, "metal")
	needsFactory := node.Schematic != nil || node.SecureBoot || platform != "metal"
	if !needsFactory && hasStock(release) {
		return Stock + ":" + release
	}
	id := EmptySchematic
	if node.Schematic != nil {
		id = node.Schematic.ID
	}
	_, factory, _ := strings.Cut(talos.Factory, "://")
	return FromFactory(cmp.Or(factory, talos.Factory), platform, id, node.SecureBoot) + ":" + release
}

// FromFactory returns the repository of a factory's build. An empty factory is the public one.
func FromFactory(factory, platform, schematic string, secureBoot bool) string {
	flavour := platform + "-installer"
	if secureBoot {
		flavour += "-secureboot"
	}
	return path.Join(cmp.Or(factory, publicFactory), flavour, schematic)
}

// hasStock reports whether the stock installer exists: it is not published from Talos 1.14.
func hasStock(release string) bool {
	minor, err := config.ParseContractFromVersion(release)
	return err == nil && !minor.Greater(config.TalosVersion1_13)
}

// Reference is what an installer's name says about it.
type Reference struct {
	// Repository is the name without its tag or digest.
	Repository string
	// Version is the tag. It is empty when there is only a digest.
	Version string
	// Schematic is empty unless a factory built the image.
	Schematic  string
	SecureBoot bool
	// Platform is the one on the image's own kernel command line. It is empty for an image of someone's own making.
	Platform string
}

// Bare reports whether the installer is known to have no extensions.
func (r Reference) Bare() bool { return r.Repository == Stock || r.Schematic == EmptySchematic }

// Factory returns the one that built the image, or "" if none did.
func (r Reference) Factory() string {
	if r.Schematic == "" {
		return ""
	}
	return path.Dir(path.Dir(r.Repository))
}

var factoryPath = regexp.MustCompile(`/(?:([\w-]+)-)?installer(-secureboot)?/([0-9a-f]{64})$`)

// Parse takes an image's name apart.
func Parse(image string) Reference {
	image, _, _ = strings.Cut(image, "@")
	folder, name := path.Split(image)
	name, tag, _ := strings.Cut(name, ":")
	ref := Reference{Repository: folder + name, Version: tag}
	if match := factoryPath.FindStringSubmatch(ref.Repository); match != nil {
		ref.Platform = cmp.Or(match[1], constants.PlatformMetal)
		ref.SecureBoot, ref.Schematic = match[2] != "", match[3]
	} else if ref.Repository == Stock {
		ref.Platform = constants.PlatformMetal
	}
	return ref
}

// Origin returns what sets an installer apart from others of its version and schematic. That is nothing for the stock
// one and for a factory's, unless a digest picks their content.
func Origin(image string) (origin string) {
	ref := Parse(image)
	if ref.Repository != Stock && ref.Schematic == "" {
		origin = ref.Repository
		if release, _ := ref.Release(); ref.Version != "" && ref.Version != release.String() {
			origin += ":" + ref.Version
		}
	}
	if _, digest, pinned := strings.Cut(image, "@"); pinned {
		origin += "@" + digest
	}
	return origin
}

// Release returns the release of Talos that the tag names, without any suffix. It is false for a tag such as "latest".
func (r Reference) Release() (version.Version, bool) {
	tag, err := version.Parse(r.Version)
	return tag.Core(), err == nil && tag.Major == 1
}

// SameSource reports whether a version and a schematic say all that is new in an image: it comes
// from where the old one did, and no digest picks its content.
func SameSource(oldImage, newImage string) bool {
	source := func(image string) string {
		ref := Parse(image)
		return strings.TrimSuffix(ref.Repository, ref.Schematic)
	}
	return source(oldImage) == source(newImage) && !strings.Contains(newImage, "@")
}

// Clash reports whether an installer for one platform would change that of a machine which runs on another. It is
// false where either is unknown, and in a container, where nothing is installed.
func Clash(running, wanted string) bool {
	return running != "" && running != "container" && wanted != "" && !strings.EqualFold(running, wanted)
}
