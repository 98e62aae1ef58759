package gateway

import (
	"fmt"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
)

func TestNodeURL(t *testing.T) {
	const path = "/kubernetes-sigs/gateway-api/releases/download/v1.6.1/"
	for want, c := range map[string]clusters.Cluster{
		"": {},
		"https://github.com" + path + "standard-install.yaml": {GatewayAPI: &clusters.GatewayAPI{Version: "v1.6.1"}},
		"https://first.test" + path + "experimental-install.yaml": {
			GatewayAPI: &clusters.GatewayAPI{Version: "v1.6.1", Channel: Experimental},
			Mirrors:    map[string][]string{"github.com": {"first.test", "second.test"}},
		},
		"https://own.test/a.yaml": {
			GatewayAPI: &clusters.GatewayAPI{Version: "v1.6.1", URL: "https://own.test/a.yaml"},
		},
	} {
		if got := NodeURL(&c); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNamed(t *testing.T) {
	if bundle, ok := Named(&clusters.GatewayAPI{Version: "1.4.1"}); !ok || bundle.String() != "v1.4.1 standard" {
		t.Errorf("got %s, %t", bundle, ok)
	}
	if bundle, ok := Named(&clusters.GatewayAPI{URL: "https://own.test/a.yaml"}); ok {
		t.Errorf("a URL alone names %s", bundle)
	}
}

func TestNewest(t *testing.T) {
	object := func(kind, name, version, channel string) string {
		return fmt.Sprintf(`---
{%s, metadata: {name: %s, annotations: {
  gateway.networking.k8s.io/bundle-version: %q, gateway.networking.k8s.io/channel: %s}}}
`, kind, name, version, channel)
	}
	const crdKind = "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition"
	const policyKind = "apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy"
	crd := func(plural, version, channel string) string {
		return object(crdKind, plural+".gateway.networking.k8s.io", version, channel)
	}
	for _, test := range []struct{ name, manifest, want string }{
		{
			"the newest", crd("gateways", "v1.6.1", Standard) + crd("tcproutes", "v1.3.0", Experimental),
			"v1.6.1 standard",
		},
		{
			"TLSRoute's channel", crd("tlsroutes", "v1.5.1", Experimental) + crd("gateways", "v1.6.1", Standard),
			"v1.6.1 experimental",
		},
		{"not the policy", object(policyKind, Policy, "v1.5.0-dev", Standard), ""},
		{"not another group", object(crdKind, "xmeshes.gateway.networking.x-k8s.io", "v1.6.1", Experimental), ""},
		{"not without a version", crd("gateways", "", Standard), ""},
	} {
		all, err := objects.Parse([]byte(test.manifest))
		if err != nil {
			t.Fatal(err)
		}
		if got, found := Newest(all); found != (test.want != "") || found && got.String() != test.want {
			t.Errorf("%s: got %s, %t", test.name, got, found)
		}
	}
}
