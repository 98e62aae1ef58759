package confdiff

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// The markers are valid base64, so that they fit the fields that hold keys.
const oldMarker, newMarker = "MARKERoldOLD", "MARKERnewNEW"

// secretPlaces has each place in a config that can hold a secret, as @.
var secretPlaces = []string{
	"machine: {token: @}",
	"machine: {ca: {crt: @, key: @}, acceptedCAs: [{crt: @}]}",
	"machine: {env: {ANY: @, https_proxy: 'http://user:@@proxy', http_proxy: 'user:@@proxy'}}",
	"machine: {files: [{path: /a, content: \"line\\n@\"}]}",
	"machine: {files: [{path: /a, content: @}, {path: /a, content: x@}]}",
	"machine: {pods: [{metadata: {name: p}, spec: {containers: [{name: c, args: [@], env: [{name: A, value: @}]}]}}]}",
	"machine: {registries: {config: {r: {auth: {username: @, password: @, auth: @, identityToken: @}, tls: " +
		"{clientIdentity: {key: @}}}}}}",
	"machine: {registries: {mirrors: {r: {endpoints: ['https://user:@@mirror']}}}}",
	"machine: {network: {interfaces: [{interface: wg0, wireguard: {privateKey: @}}]}}",
	"machine: {network: {interfaces: [{interface: e, vip: {hcloud: {apiToken: @}}, vlans: [{vlanId: 1, vip: " +
		"{equinixMetal: {apiToken: @}}}]}]}}",
	"machine: {systemDiskEncryption: {state: {keys: [{slot: 0, static: {passphrase: @}}]}}}",
	"machine: {kubelet: {extraArgs: {some-token: @}, credentialProviderConfig: {providers: [{env: [{name: A, " +
		"value: @}]}]}}}",
	"machine: {logging: {destinations: [{endpoint: 'tcp://user:@@logs:1', extraTags: {a: @}}]}}",
	"machine: {baseRuntimeSpecOverrides: {process: {env: [A=@]}}}",
	"machine: {install: {extraKernelArgs: ['siderolink.api=https://omni?jointoken=@', 'rd.luks.password=@']}}",
	"machine: {nodeAnnotations: {example.test/api-key: @}}",
	"machine: {type: [@], network: {hostname: {a: @}}}",
	"machine: {fieldOfTheFuture: {any: [@]}}",
	"machine: {features: {kubePrism: {port: @}}}",
	"cluster: {id: @, secret: @, token: @, secretboxEncryptionSecret: @, aescbcEncryptionSecret: @}",
	"cluster: {ca: {key: @}, aggregatorCA: {key: @}, serviceAccount: {key: @}, etcd: {ca: {key: @}}}",
	"cluster: {extraManifestHeaders: {X-Any: @}, extraManifests: ['https://user:@@host/a', 'https://host/b?sig=@']}",
	"cluster: {apiServer: {env: {ANY: @}, extraArgs: {oidc-client-secret: @}}, scheduler: {env: {ANY: @}}, etcd: " +
		"{extraArgs: {initial-cluster-token: @}}}",
	"cluster: {controlPlane: {endpoint: 'https://user:@@host:6443'}}",
	inlineManifest("kind: Secret\nmetadata: {name: s, annotations: {applied: @}}\ndata: {a: @}\nstringData: {b: @}"),
	inlineManifest("kind: List\nitems: [{kind: Secret, data: {a: @}}]"),
	inlineManifest("kind: ConfigMap\nmetadata: {name: c}\ndata:\n  password: @\n  conf: |\n    user = a\n" +
		"    db_password = @\n  pem: |\n    -----BEGIN EC PRIVATE" + " KEY-----\n    @"),
	inlineManifest("kind: Pod\nmetadata: {name: p}\nspec: {containers: [{args: [--token=@, --password, @], env: " +
		"[{name: DB_PASS, value: @}]}]}"),
	inlineManifest("not: [yaml @"),
	"cluster: {inlineManifests: [{name: twice, contents: @}, {name: twice, contents: @}]}",
	"RegistryAuthConfig/r {username: @, password: @, auth: @, identityToken: @}",
	"RegistryTLSConfig/r {clientIdentity: {cert: @, key: @}}",
	"WireguardConfig/wg0 {privateKey: @, peers: [{publicKey: p, presharedKey: @}]}",
	"HCloudVIPConfig/192.0.2.1 {apiToken: @}",
	"UserVolumeConfig/v {encryption: {keys: [{slot: 0, static: {passphrase: @}}]}}",
	"ExtensionServiceConfig/e {environment: [ANY=@], configFiles: [{mountPath: /a, content: @}]}",
	"SideroLinkConfig {apiUrl: 'https://omni?jointoken=@', uniqueToken: @}",
	"KmsgLogConfig/k {url: 'tcp://user:@@logs:1'}",
	"EnvironmentConfig {variables: {ANY: @}}",
	"FutureConfig/f {any: {thing: @}, list: [@, {a: @}]}",
}

func plant(place, marker string) []byte {
	return sample(strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(place, "@@", "@\x00"), "@", marker), "\x00",
		"@"))
}

func wantNoMarker(t *testing.T, before, after []byte, r *redact.Redactor, markers ...string) {
	t.Helper()
	diff := mustDiff(t, before, after, r)
	if len(diff.Changes) == 0 {
		t.Errorf("no change between\n%s\n%s", before, after)
	}
	for _, marker := range markers {
		if shown := fmt.Sprintf("%+v", diff); strings.Contains(shown, marker) {
			t.Errorf("%s shows in %s", marker, shown)
		}
	}
}

// No redactor here: the values may be ones that only the live side ever held.
func TestSecretsAreMaskedByPlace(t *testing.T) {
	for _, place := range secretPlaces {
		old, rotated := plant(place, oldMarker), plant(place, newMarker)
		wantNoMarker(t, old, rotated, nil, "MARKER")
		wantNoMarker(t, old, sample(), nil, "MARKER")
		wantNoMarker(t, sample(), rotated, nil, "MARKER")
	}
}

// A secret may be put anywhere. Its former value, which we do not know, is masked with it.
func TestSecretsAreMaskedByOrigin(t *testing.T) {
	const secret = newMarker + "/+ &"
	r := redact.New(secret)
	encodings := []func(string) string{
		func(s string) string { return s },
		url.QueryEscape,
		func(s string) string { return base64.StdEncoding.EncodeToString([]byte("user:" + s)) },
	}
	for _, place := range []string{
		"machine: {nodeAnnotations: {a: 'x@x'}}",
		"machine: {certSANs: [a, '@']}",
		"machine: {udev: {rules: [\"a\\n@\\nb\"]}}",
		"cluster: {network: {dnsDomain: '@'}}",
		"LinkAliasConfig/a {unknownField: '@'}",
		inlineManifest("kind: ConfigMap\nmetadata: {name: c}\ndata:\n  a: |\n    one\n    @"),
	} {
		for _, encode := range encodings {
			old, rotated := encode(oldMarker), encode(secret)
			wantNoMarker(t, plant(place, old), plant(place, rotated), r, old, rotated)
			wantNoMarker(t, sample(), plant(place, rotated), r, rotated)
		}
	}
	for _, inPath := range []string{
		"machine: {sysctls: {'@': a}}", "machine: {files: [{path: '/@'}]}", "FutureConfig/@ {}",
	} {
		wantNoMarker(t, plant(inPath, newMarker), sample(), redact.New(newMarker), "MARKER")
	}
	wantNoMarker(t, sample("machine: {certSANs: ["+oldMarker+"]}"), sample("machine: {certSANs: [a, '"+secret+"']}"),
		r, "MARKER")

	manifest := "kind: ConfigMap\nmetadata: {name: c}\ndata: {a: " + newMarker + "}"
	wantNoMarker(t, sample(inlineManifest(strings.ReplaceAll(manifest, newMarker, oldMarker))),
		sample(inlineManifest(manifest)), redact.New(manifest), "MARKER")
}

func TestErrorsQuoteNothing(t *testing.T) {
	for _, broken := range []string{
		"machine: *MARKER", "machine: {token: MARKER", "MARKER", "a: &a [*a, MARKER]",
		"debug: MARKER\n---\ndebug: MARKER",
	} {
		if _, err := Talos([]byte(broken), sample(), nil); err == nil || strings.Contains(err.Error(), "MARKER") {
			t.Errorf("%q gives %v", broken, err)
		}
	}
}
