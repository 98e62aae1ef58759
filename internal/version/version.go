// Package version compares releases of Talos, Kubernetes, K3s and the add-ons. It touches nothing.
package version

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/blang/semver/v4"
)

// Version is a semantic version. Build is "k3s1" in v1.32.0+k3s1.
type Version struct {
	Major, Minor, Patch int
	Pre, Build          string
}

// Parse reads a version with or without its "v". A missing patch number is zero.
func Parse(text string) (Version, error) {
	parsed, err := semver.ParseTolerant(text)
	if err != nil || !strings.Contains(text, ".") || max(parsed.Major, parsed.Minor, parsed.Patch) > 1<<30 {
		return Version{}, fmt.Errorf("%q is not a version such as v1.2.3", text)
	}
	pre := make([]string, len(parsed.Pre))
	for i, part := range parsed.Pre {
		pre[i] = part.String()
	}
	return Version{
		Major: int(parsed.Major), Minor: int(parsed.Minor), Patch: int(parsed.Patch),
		Pre: strings.Join(pre, "."), Build: strings.Join(parsed.Build, "."),
	}, nil
}

// MustParse is Parse for a constant, or for a version that clusters.Load has checked.
func MustParse(text string) Version {
	v, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return v
}

// String returns the version with its "v".
func (v Version) String() string {
	text := fmt.Sprintf("v%d.%d.%d", v.Major, v.Minor, v.Patch)
	if v.Pre != "" {
		text += "-" + v.Pre
	}
	if v.Build != "" {
		text += "+" + v.Build
	}
	return text
}

// MinorString returns the release series, such as "v1.12".
func (v Version) MinorString() string {
	return fmt.Sprintf("v%d.%d", v.Major, v.Minor)
}

// Core returns the three numbers alone.
func (v Version) Core() Version { return Version{Major: v.Major, Minor: v.Minor, Patch: v.Patch} }

// Compare returns -1, 0 or 1. Unlike semver, it orders K3s's builds: +k3s2 is before +k3s10.
func (v Version) Compare(w Version) int {
	return cmp.Or(v.CompareMinor(w), cmp.Compare(v.Patch, w.Patch),
		prerelease(v).Compare(prerelease(w)), cmp.Compare(k3sBuild(v), k3sBuild(w)))
}

// CompareMinor compares the release series alone.
func (v Version) CompareMinor(w Version) int {
	return cmp.Or(cmp.Compare(v.Major, w.Major), cmp.Compare(v.Minor, w.Minor))
}

// Skips reports whether a move, up or down, passes over a minor version, and returns the first such.
func Skips(from, to Version) (next Version, skips bool) {
	next = Version{Major: from.Major, Minor: from.Minor + to.CompareMinor(from)}
	return next, next.CompareMinor(to) != 0
}

// How many minors the nodes of one cluster may differ by.
const (
	// ControlPlaneSpread holds among API servers, and among members of etcd.
	ControlPlaneSpread = 1
	// KubeletLag is how far a kubelet may trail its API servers. It may never lead one.
	KubeletLag = 3
)

// MinorsApart returns the distance between two release series, in either order. Another major is beyond any limit.
func MinorsApart(a, b Version) int {
	if a.Major != b.Major {
		return math.MaxInt
	}
	return max(a.Minor-b.Minor, b.Minor-a.Minor)
}

// Compare is Version.Compare as a function, for sorting.
func Compare(a, b Version) int { return a.Compare(b) }

func prerelease(v Version) (only semver.Version) {
	for part := range strings.SplitSeq(v.Pre, ".") {
		if parsed, err := semver.NewPRVersion(part); err == nil {
			only.Pre = append(only.Pre, parsed)
		}
	}
	return only
}

func k3sBuild(v Version) int {
	digits, ok := strings.CutPrefix(v.Build, "k3s")
	if !ok {
		return 0
	}
	n, _ := strconv.Atoi(digits)
	return n
}
