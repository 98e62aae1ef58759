package lab

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
)

// GatewayReleases is where a Gateway API release's files are, as a name for Publish.
const GatewayReleases = "github.com/kubernetes-sigs/gateway-api/releases/download/"

var gatewayFile = regexp.MustCompile(`^(v\d+\.\d+\.\d+)/(standard|experimental)-install\.yaml$`)

const standInCRD = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: %[1]s.gateway.networking.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, a stand-in of the gitopsctl lab
    gateway.networking.k8s.io/bundle-version: %[4]s
    gateway.networking.k8s.io/channel: %[5]s
spec:
  group: gateway.networking.k8s.io
  names: {kind: %[2]s, plural: %[1]s}
  scope: %[3]s
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

// serveGatewayAPI answers for every release with three CRDs that take any object, unless a real
// bundle has been published. Downloads are cached by digest, so these never pass for the real ones.
func (w *Web) serveGatewayAPI(response http.ResponseWriter, request *http.Request) {
	match := gatewayFile.FindStringSubmatch(strings.TrimPrefix(request.URL.Path, "/files/"+GatewayReleases))
	if match == nil {
		http.NotFound(response, request)
		return
	}
	if published, err := os.ReadFile(w.lab.Path("files", GatewayReleases, match[0])); err == nil {
		_, _ = response.Write(published)
		return
	}
	for _, kind := range [][3]string{
		{"gatewayclasses", "GatewayClass", "Cluster"}, {"gateways", "Gateway", "Namespaced"},
		{"httproutes", "HTTPRoute", "Namespaced"},
	} {
		_, _ = fmt.Fprintf(response, standInCRD, kind[0], kind[1], kind[2], match[1], match[2])
	}
}
