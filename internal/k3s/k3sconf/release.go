package k3sconf

import (
	"fmt"
	"regexp"
	"strings"
)

// ReleasesURL is the prefix of every release file, and so the key for a mirror of them.
const ReleasesURL = "https://github.com/k3s-io/k3s/releases/download/"

// Arch is a processor that K3s is built for.
type Arch struct {
	Name string
	// Binary is the name of the release file.
	Binary string
}

var (
	amd64  = Arch{"amd64", "k3s"}
	arm64  = Arch{"arm64", "k3s-arm64"}
	arm    = Arch{"arm", "k3s-armhf"}
	arches = []Arch{amd64, arm64, arm}
)

// ArchOf maps the output of "uname -m".
func ArchOf(machine string) (Arch, error) {
	switch {
	case machine == "x86_64" || machine == "amd64":
		return amd64, nil
	case machine == "aarch64" || machine == "arm64":
		return arm64, nil
	case strings.HasPrefix(machine, "armv7") || machine == "armv8l":
		return arm, nil
	}
	return Arch{}, fmt.Errorf("K3s has no build for the architecture %q", machine)
}

func releaseURL(version, file string) string {
	return ReleasesURL + strings.ReplaceAll(version, "+", "%2B") + "/" + file
}

// BinaryURL is where a version's binary is.
func (a Arch) BinaryURL(version string) string { return releaseURL(version, a.Binary) }

// ChecksumURL is where the digest of that binary is listed.
func (a Arch) ChecksumURL(version string) string {
	return releaseURL(version, "sha256sum-"+a.Name+".txt")
}

// Checksum picks the binary's digest from the file at ChecksumURL.
func (a Arch) Checksum(list []byte) (string, error) {
	line := regexp.MustCompile(`(?m)^([0-9a-f]{64}) [ *]` + a.Binary + `\r?$`).FindSubmatch(list)
	if line == nil {
		return "", fmt.Errorf("it lists no SHA-256 for %s", a.Binary)
	}
	return string(line[1]), nil
}

// ChecksumURLs is what the lock file pins. The lists pin the binaries in turn, so locking
// needs neither the nodes' architectures nor a large download.
func ChecksumURLs(version string) []string { return perArch(Arch.ChecksumURL, version) }

// BinaryURLs lists a version's binary for each architecture.
func BinaryURLs(version string) []string { return perArch(Arch.BinaryURL, version) }

// ImagesURL is the list of the images that a version runs.
func ImagesURL(version string) string { return releaseURL(version, "k3s-images.txt") }

func perArch(url func(Arch, string) string, version string) []string {
	urls := make([]string, len(arches))
	for i, arch := range arches {
		urls[i] = url(arch, version)
	}
	return urls
}
