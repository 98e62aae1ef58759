package cilium

import (
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// SafeOrder is the way across the one step at which no standard bundle suits both sides.
const SafeOrder = "the safe order is one apply each: reach Cilium 1.19 on Gateway API v1.4; " +
	"move to Gateway API v1.6.1 " +
	`with "channel: experimental"; upgrade Cilium to 1.20; then, if you like, go back to "channel: standard"`

var (
	cilium120  = version.MustParse("1.20.0")
	gateway15  = version.MustParse("1.5.0")
	gateway161 = version.MustParse("1.6.1")
)

// testedKubernetes holds the oldest and newest Kubernetes 1.x that upstream tests each Cilium 1.x with.
var testedKubernetes = map[int][2]int{17: {29, 32}, 18: {30, 33}, 19: {31, 34}, 20: {33, 36}}

// Clash says how a Cilium with Gateway support is reported to break on a bundle, or "" if it is not.
func Clash(cilium version.Version, bundle gateway.Bundle) string {
	needsV1 := cilium.CompareMinor(cilium120) >= 0
	switch {
	case needsV1 && bundle.Version.Compare(gateway161) < 0:
		return fmt.Sprintf("Cilium %s needs Gateway API v1.6.1 or later, and is reported to break Gateway TLS on %s",
			Chart(cilium), bundle.Version)
	case !needsV1 && bundle.Channel != gateway.Experimental && bundle.Version.CompareMinor(gateway15) >= 0:
		return fmt.Sprintf("the operator of Cilium %s is reported to crash on standard Gateway API %s, "+
			"which no longer serves TLSRoute v1alpha2",
			Chart(cilium), bundle.Version)
	}
	return ""
}

// Skip says which minor lies between two versions, or "" if they are at most one apart.
func Skip(from, to version.Version) string {
	next, skips := version.Skips(from, to)
	if !skips {
		return ""
	}
	return fmt.Sprintf("Cilium %s to %s skips a minor: go to %d.%d first",
		Chart(from), Chart(to), next.Major, next.Minor)
}

// Untested says that upstream does not test a Cilium with a Kubernetes, or "" if it does or we cannot tell.
func Untested(cilium, kubernetes version.Version) string {
	minors, known := testedKubernetes[cilium.Minor]
	if !known || cilium.Major != 1 || (kubernetes.Minor >= minors[0] && kubernetes.Minor <= minors[1]) {
		return ""
	}
	return fmt.Sprintf("Cilium 1.%d is tested with Kubernetes 1.%d to 1.%d, not with 1.%d",
		cilium.Minor, minors[0], minors[1], kubernetes.Minor)
}

// Chart writes a version as the chart does, without its "v".
func Chart(v version.Version) string { return v.String()[1:] }

// UsesGateway reports whether the values turn Cilium's Gateway support on.
func (v Values) UsesGateway() bool { return v.Text("gatewayAPI.enabled") == "true" }
