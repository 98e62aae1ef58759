package gateway

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const (
	// Group is the API group of the standard kinds.
	Group = "gateway.networking.k8s.io"
	// Policy names the admission policy, and its binding, that guard the CRDs from v1.5 on.
	Policy = "safe-upgrades." + Group

	tlsRoutes = "tlsroutes." + Group
)

// Bundle is a release of the CRDs.
type Bundle struct {
	Version version.Version
	Channel string
}

func (b Bundle) String() string { return b.Version.String() + " " + b.Channel }

// Named returns the bundle that a spec names.
func Named(g *clusters.GatewayAPI) (Bundle, bool) {
	v, err := version.Parse(g.Version)
	return Bundle{Version: v, Channel: cmp.Or(g.Channel, Standard)}, err == nil
}

// Of returns the bundle that a CRD says it is from. Other objects are not asked, since the
// policy of v1.5.1 has the wrong version.
func Of(crd *unstructured.Unstructured) (Bundle, bool) {
	if crd == nil || !objects.Is(objects.Ref(crd), objects.CRD) || !strings.HasSuffix(crd.GetName(), "."+Group) {
		return Bundle{}, false
	}
	annotations := crd.GetAnnotations()
	v, err := version.Parse(annotations[Group+"/bundle-version"])
	return Bundle{Version: v, Channel: annotations[Group+"/channel"]}, err == nil
}

// Newest returns the newest bundle among some objects. Its channel is that of TLSRoute, if that
// is among them, because Cilium minds no other and people mix channels for its sake.
func Newest(all []*unstructured.Unstructured) (newest Bundle, found bool) {
	tlsChannel := ""
	for _, object := range all {
		bundle, ok := Of(object)
		if ok && (!found || bundle.Version.Compare(newest.Version) > 0) {
			newest, found = bundle, true
		}
		if ok && object.GetName() == tlsRoutes {
			tlsChannel = bundle.Channel
		}
	}
	newest.Channel = cmp.Or(tlsChannel, newest.Channel)
	return newest, found
}
