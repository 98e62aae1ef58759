package talosnode

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// image is a build of Talos.
type image struct {
	version string
	minor   int
	// schematic is empty unless an image factory made the build.
	schematic  string
	secureBoot bool
}

// emptySchematic is the one that every factory knows.
const emptySchematic = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"

var factoryImage = regexp.MustCompile(`installer(-secureboot)?/([0-9a-f]{64}):`)

func parseImage(reference string) (image, error) {
	parsed := image{version: tagOf(reference)}
	var err error
	parsed.minor, err = minorOf(parsed.version)
	if err != nil || parsed.minor < oldestMinor || parsed.minor > newestMinor {
		return image{}, fmt.Errorf("failed to pull image %q: not found", reference)
	}
	if match := factoryImage.FindStringSubmatch(reference); match != nil {
		parsed.secureBoot, parsed.schematic = match[1] != "", match[2]
	}
	return parsed, nil
}

func tagOf(reference string) string {
	reference, _, _ = strings.Cut(reference, "@")
	return reference[strings.LastIndex(reference, ":")+1:]
}

func minorOf(version string) (minor int, err error) {
	if _, err := fmt.Sscanf(version, "v1.%d.", &minor); err != nil {
		return 0, fmt.Errorf("%q is not a version", version)
	}
	return minor, nil
}

// pull fails for an image that no registry would have.
func (s *Site) pull(reference string) error {
	missing := sim.BrokenImage(reference)
	if strings.Contains(reference, "installer") {
		installer, err := parseImage(reference)
		if err != nil {
			return err
		}
		if installer.schematic != "" && installer.schematic != emptySchematic {
			_, known := s.Schematic(installer.schematic)
			missing = missing || !known
		}
		missing = missing || installer.minor >= 14 && strings.HasPrefix(reference, "ghcr.io/siderolabs/installer:")
	}
	if missing {
		return fmt.Errorf("failed to pull image %q: not found", reference)
	}
	return nil
}

func (s *Site) pullInstaller(reference string) (image, error) {
	if err := s.pull(reference); err != nil {
		return image{}, err
	}
	return parseImage(reference)
}

// extensions returns the names of the system extensions in a build.
func (s *Site) extensions(build image) []string {
	var schematic struct {
		Customization struct {
			SystemExtensions struct {
				Official []string `yaml:"officialExtensions"`
			} `yaml:"systemExtensions"`
		}
	}
	text, _ := s.Schematic(build.schematic)
	_ = yaml.Unmarshal(text, &schematic)
	return schematic.Customization.SystemExtensions.Official
}
