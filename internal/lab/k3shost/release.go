package k3shost

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
)

var (
	releaseTag = regexp.MustCompile(`^v\d+\.\d+\.\d+(-rc\d+)?\+k3s\d+$`)
	binaries   = map[string]string{"amd64": "k3s", "arm64": "k3s-arm64", "arm": "k3s-armhf"}
	// padding makes a served binary long enough for an upload to be cut in its middle.
	padding = strings.Repeat("#"+strings.Repeat(" ", 1022)+"\n", 256)
)

// binary is a script that knows its version, and hands all else to the lab.
func binary(version, arch string) []byte {
	return fmt.Appendf(nil, `#!/bin/sh
# A stand-in for %s.
if [ "${1-}" = --version ]; then echo "k3s version %s (00000000)"; exit; fi
program=k3s
. "$GITOPSCTL_ROOT/run/lab/bin/systemctl"
`, arch, version)
}

// ReleaseFile returns a file of any release, or nil for a name that K3s does not publish.
func ReleaseFile(version, name string) []byte {
	if !releaseTag.MatchString(version) {
		return nil
	}
	for arch, file := range binaries {
		content := append(binary(version, arch), padding...)
		switch name {
		case file:
			return content
		case "sha256sum-" + arch + ".txt":
			return fmt.Appendf(nil, "%x  k3s-airgap-images-%s.tar\n%x  %s\n",
				sha256.Sum256(nil), arch, sha256.Sum256(content), file)
		}
	}
	if name == "k3s-images.txt" {
		return []byte("docker.io/rancher/mirrored-pause:3.6\n")
	}
	return nil
}

// Releases gives a driver small binaries without a download.
type Releases struct{}

// Checksum implements k3s.Releases.
func (Releases) Checksum(_ context.Context, version string, arch k3sconf.Arch) (string, bool, error) {
	return fmt.Sprintf("%x", sha256.Sum256(binary(version, arch.Name))), true, nil
}

// Binary implements k3s.Releases.
func (Releases) Binary(_ context.Context, version string, arch k3sconf.Arch, _ string) ([]byte, error) {
	return binary(version, arch.Name), nil
}
