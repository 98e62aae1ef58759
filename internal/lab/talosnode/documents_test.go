package talosnode

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const talos14 = "v1.14.0"

// edits maps a document to the inside of its flow mapping. A slash in the key starts a name. "machine" and "cluster"
// add to the main document.
type edits map[string]string

// without takes a document out.
const without = "-"

func installer(version string) string {
	return "factory.test/installer/" + emptySchematic + ":" + version
}

func installOn(match string) string {
	return fmt.Sprintf("installer: {image: %q}, provisioning: {diskSelector: {match: %q}}", installer(talos14), match)
}

func (b *bench) secretbox(name string) string {
	key := b.bundle.Secrets.SecretboxEncryptionSecret
	return fmt.Sprintf("{secretbox: {keys: [{name: %s, secret: %q}]}}", name, key)
}

func encryptWith(providers ...string) string {
	return "config: {resources: [{resources: [secrets], providers: [" + strings.Join(providers, ", ") + "]}]}"
}

// inDocuments returns a config of the bench's cluster in the form of contract 1.14.
func (b *bench) inDocuments(role string, changes edits) string {
	certs, encode := b.bundle.Certs, base64.StdEncoding.EncodeToString
	all := edits{
		"KubeClusterConfig":       "clusterName: lab, endpoint: 'https://127.0.0.10:6443'",
		"KubeNetworkConfig":       "podSubnets: [10.244.0.0/16], serviceSubnets: [10.96.0.0/12]",
		"KubeNodeConfig":          "nodeIP: {}",
		"KubeletConfig":           imageOf(kubelet) + ", defaultRuntimeSeccompProfileEnabled: true",
		"KubePrismConfig":         "port: 7445",
		"KubeAPIServerCAConfig":   fmt.Sprintf("acceptedCAs: [%q]", certs.K8s.Crt),
		"DiscoveryIdentityConfig": fmt.Sprintf("clusterID: own, clusterSecret: %q", b.bundle.Cluster.Secret),
		"ResolverConfig":          "hostDNS: {enabled: true}",
		"UnattendedInstallConfig": installOn(`disk.dev_path == "/dev/vda"`),
	}
	key, etcd := "", ""
	if role == "controlplane" {
		key = encode(certs.OS.Key)
		etcd = fmt.Sprintf("etcd: {ca: {crt: %s, key: %s}}, ", encode(certs.Etcd.Crt), encode(certs.Etcd.Key))
		const pair = "issuingCA: {cert: %q, key: %q}"
		maps.Copy(all, edits{
			"KubeNodeConfig": "labels: {node-role.kubernetes.io/control-plane: ''}, " +
				"taints: {node-role.kubernetes.io/control-plane: NoSchedule}",
			"KubeAPIServerCAConfig":  fmt.Sprintf(pair, certs.K8s.Crt, certs.K8s.Key),
			"KubeAggregatorCAConfig": fmt.Sprintf(pair, certs.K8sAggregator.Crt, certs.K8sAggregator.Key),
			"KubeServiceAccountConfig": fmt.Sprintf("issuer: {privateKey: %q, issuerURL: 'https://127.0.0.10:6443'}",
				certs.K8sServiceAccount.Key),
			"KubeEtcdEncryptionConfig":    encryptWith(b.secretbox("key2")),
			"KubeAuthenticationConfig":    "configuration: {jwt: []}",
			"KubeAuthorizerConfig/rbac":   "type: RBAC",
			"KubeAPIServerConfig":         imageOf(apiServer),
			"KubeControllerManagerConfig": imageOf(controllerManager),
			"KubeSchedulerConfig":         imageOf(scheduler),
			"KubeProxyConfig":             imageOf(kubeProxy),
			"KubeFlannelCNIConfig":        "backendType: vxlan",
		})
	}
	maps.Copy(all, changes)
	text := fmt.Sprintf("version: v1alpha1\nmachine: {type: %s, token: %s, ca: {crt: %s, key: %q}, %s}\n"+
		"cluster: {token: %s, %s%s}\n", role, b.bundle.TrustdInfo.Token, encode(certs.OS.Crt), key, all["machine"],
		b.bundle.Secrets.BootstrapToken, etcd, all["cluster"])
	for _, id := range slices.Sorted(maps.Keys(all)) {
		if all[id] != without && id != "machine" && id != "cluster" {
			kind := strings.Replace(id, "/", ", name: ", 1)
			text += fmt.Sprintf("---\n{apiVersion: v1alpha1, kind: %s, %s}\n", kind, all[id])
		}
	}
	return text
}

func imageOf(component string) string { return "image: 'registry.k8s.io/" + component + ":v1.34.3'" }

// runningDocuments starts a control plane on contract 1.14.
func (b *bench) runningDocuments(changes edits) *client.Client {
	b.config = b.inDocuments("controlplane", changes)
	c := b.running(1)
	time.Sleep(time.Minute)
	return c
}

// edit applies a control plane's config, and returns what restarts.
func (b *bench) edit(c *client.Client, changes edits) (restarted []string) {
	b.Helper()
	since := b.site.Cluster.Events.FromNow()
	b.must(b.apply(c, modeAuto, b.inDocuments("controlplane", changes)))
	time.Sleep(time.Minute)
	for _, e := range since() {
		if e.Event == sim.EventRestart {
			restarted = append(restarted, e.Detail)
		}
	}
	slices.Sort(restarted)
	return slices.Compact(restarted)
}

func (b *bench) wantServing(serves bool) {
	b.Helper()
	if got := len(b.site.Cluster.Serving()) > 0; got != serves {
		b.Errorf("the API server serves: %v", got)
	}
}

func TestOnlyTalos14TakesItsKindsAndFields(t *testing.T) {
	for _, document := range []string{
		"kind: SysctlConfig", "kind: FilesystemTrimConfig", "kind: FutureConfig", "kind: VolumeConfig, name: LOG",
		"kind: ResolverConfig, nameservers: [{address: 127.0.0.53, protocol: Do53}]",
		"kind: VolumeConfig, name: EPHEMERAL, trim: {enabled: true}",
	} {
		for version, code := range map[string]codes.Code{"v1.13.7": codes.InvalidArgument, talos14: codes.OK} {
			onBench(t, version+" "+document, version, func(b *bench) {
				config := b.config + "---\n{apiVersion: v1alpha1, " + document + "}"
				b.wantError(b.apply(b.running(1), modeAuto, config), code, "")
			})
		}
	}
}

func TestTalos14Refuses(t *testing.T) {
	onBench(t, "", talos14, func(b *bench) {
		c := b.runningDocuments(nil)
		for reason, changes := range map[string]edits{
			"not registered":      {"KubeletsConfig": ""},
			"extraConfig":         {"KubeletConfig": imageOf(kubelet) + ", extraConfig: {}"},
			"unknown keys":        {"ResolverConfig": "hostDNS: {enable: true}"},
			"KubeletConfig holds": {"machine": "kubelet: {}"},
			"NodeConfig holds":    {"cluster": "allowSchedulingOnControlPlanes: false"},
			"FlannelCNIConfig":    {"cluster": "network: {}", "KubeNetworkConfig": without},
			"hostDNS is already":  {"machine": "features: {hostDNS: {}}"},
			"nameservers is":      {"machine": "network: {nameservers: [127.0.0.53]}"},
			"encryption config":   {"KubeEtcdEncryptionConfig": without},
			"match is required":   {"UnattendedInstallConfig": "installer: {image: a}"},
			"undeclared":          {"UnattendedInstallConfig": installOn("drive.size > 1")},
			`"oidc-client-id"`:    {"KubeAPIServerConfig": imageOf(apiServer) + ", extraArgs: {oidc-client-id: a}"},
			"cannot be empty":     {"KubeSchedulerConfig": "config: {}"},
			"kube-proxy image":    {"KubeProxyConfig": "image: 'proxy:v1.31.0'"},
			"can't be overridden": {"KubeletConfig": imageOf(kubelet) + ", config: {port: 1}"},
			"no PEM certificate":  {"KubeAPIServerCAConfig": "acceptedCAs: [LS0tLS1CRUdJTg==]"},
			"10.96.0.0/11 is too": {"KubeNetworkConfig": "podSubnets: [10.0.0.0/16], serviceSubnets: [10.96.0.0/11]"},
			`"A_b" is invalid`:    {"KubeInlineManifestConfig/A_b": ""},
			"backing of a system": {"VolumeConfig/ETCD": "provisioning: {maxSize: 8GiB}"},
			"KubeSpan requires":   {"KubeSpanConfig": "enabled: true"},
			"endpoint is":         {"cluster": "controlPlane: {}"},
			"duplicate document":  {"KubeAuthorizerConfig, name: rbac": "type: RBAC"},
		} {
			b.wantError(b.apply(c, modeAuto, b.inDocuments("controlplane", changes)), codes.InvalidArgument, reason)
		}
		b.wantError(b.apply(c, modeAuto, b.inDocuments("worker", edits{"KubeCoreDNSConfig": ""})),
			codes.InvalidArgument, "only allowed on control plane")
	})
}

func TestWhatADocumentRestarts(t *testing.T) {
	const pods = "kube-apiserver kube-controller-manager kube-scheduler"
	const role = "labels: {node-role.kubernetes.io/control-plane: ''"
	for _, test := range []struct{ document, content, restarts string }{
		{"SysctlConfig", "params: {vm.swappiness: 1}", ""},
		{"KubeNodeConfig", role + ", a: b}, taints: {node-role.kubernetes.io/control-plane: NoSchedule}", ""},
		{"KubeNodeConfig", role + "}", kubelet},
		{"KubeCredentialProviderConfig", "configuration: {providers: []}", kubelet},
		{"KubePrismConfig", "port: 7446", pods + " kubelet"},
		{"KubeClusterConfig", "clusterName: lab, endpoint: 'https://127.0.0.9:6443'", pods},
		{"KubeAPIServerConfig", imageOf(apiServer) + ", extraArgs: {event-ttl: 2h}", apiServer},
		{"KubeAPIServerConfig", imageOf(apiServer) + ", certExtraSANs: [a.test]", pods},
		{"KubeAuthorizerConfig/node", "type: Node", apiServer},
		{"KubeControllerManagerConfig", imageOf(controllerManager) + ", env: {A: b}", controllerManager},
		{"KubeSchedulerConfig", "image: 'scheduler:v1.34.4'", "kube-apiserver kube-scheduler"},
		{"CRICustomizationConfig/own", "content: a=1", containerRuntime},
	} {
		onBench(t, test.document, talos14, func(b *bench) {
			got := b.edit(b.runningDocuments(nil), edits{test.document: test.content})
			if strings.Join(got, " ") != test.restarts {
				b.Errorf("%s restarts %v", test.content, got)
			}
			b.wantServing(true)
			b.wantEvents(sim.EventDown)
		})
	}
}

func TestTheAPIServerAloneNoticesItsNewForm(t *testing.T) {
	onBench(t, "", talos14, func(b *bench) {
		c := b.runningDocuments(edits{
			"KubeAPIServerConfig": without, "cluster": "apiServer: {" + imageOf(apiServer) + "}",
		})
		if got := b.edit(c, nil); !slices.Equal(got, []string{apiServer}) {
			b.Errorf("got %v", got)
		}
	})
}

func TestAValidConfigWithoutAnAPIServer(t *testing.T) {
	for _, document := range []string{"KubeAuthenticationConfig", "KubeAuthorizerConfig/rbac", "KubeClusterConfig"} {
		onBench(t, document, talos14, func(b *bench) {
			c := b.runningDocuments(nil)
			b.edit(c, edits{document: without})
			b.wantServing(false)
			b.edit(c, nil)
			b.wantServing(true)
		})
	}
}

func TestAnAPIServerMustReadWhatIsStored(t *testing.T) {
	for _, test := range []struct {
		stored, keyName, fallback string
		serves                    bool
	}{
		{"secretbox", "key2", "", true},
		{"secretbox", "key1", "{identity: {}}", false},
		{"identity", "key2", "", false},
		{"identity", "key2", "{identity: {}}", true},
		{"aescbc", "key2", "{secretbox: {keys: [{name: key1, secret: b2xk}]}}", false},
		{"aescbc", "key2", "{aescbc: {keys: [{name: key1, secret: b2xk}]}}", true},
	} {
		onBench(t, fmt.Sprint(test), talos14, func(b *bench) {
			b.config = strings.Replace(b.config, "\ncluster:\n", "\ncluster:\n    aescbcEncryptionSecret: b2xk\n", 1)
			c := b.running(1)
			b.wantServing(true)
			b.must(b.nodes[0].StoreSecret(test.stored))
			b.edit(c, edits{"KubeEtcdEncryptionConfig": encryptWith(b.secretbox(test.keyName), test.fallback)})
			b.wantServing(test.serves)
			b.nodes[0].RewriteSecrets()
			time.Sleep(time.Second)
			b.wantServing(true)
		})
	}
}

func TestWhatHoldsOnlyAfterAReboot(t *testing.T) {
	onBench(t, "", talos14, func(b *bench) {
		c := b.runningDocuments(edits{"KernelModuleConfig/old": ""})
		b.edit(c, edits{
			"SecurityProfileConfig": "workloadIsolation: true", "KernelModuleConfig/new": "parameters: [a=1]",
			"machine": "sysctls: {a: old, b: old}", "SysctlConfig": "params: {b: new}",
			"KubeTalosAPIAccessConfig": "allowedRoles: ['os:reader']",
		})
		want := Effect{
			KernelModules: map[string][]string{"old": nil, "new": {"a=1"}},
			Sysctls:       map[string]string{"a": "old", "b": "new"},
			TalosAPIRoles: []string{"os:reader"}, TokenIssuer: "https://127.0.0.10:6443",
		}
		for range 2 {
			if got := b.nodes[0].InEffect(); !reflect.DeepEqual(got, want) {
				b.Errorf("got %+v, want %+v", got, want)
			}
			b.must(c.Reboot(b.Context()))
			time.Sleep(time.Minute)
			want.WorkloadIsolation = true
			delete(want.KernelModules, "old")
		}
	})
}

func TestWhatAbsentDocumentsMean(t *testing.T) {
	onBench(t, "", talos14, func(b *bench) {
		b.runningDocuments(edits{
			"KubeNodeConfig": "labels: {a: b}", "KubeletConfig": without, "KubeProxyConfig": without,
			"KubeFlannelCNIConfig": without, "KubePrismConfig": without,
		})
		node, err := b.site.Cluster.Kube.Typed.CoreV1().Nodes().Get(b.Context(), "cp1", metav1.GetOptions{})
		b.must(err)
		if text := fmt.Sprint(node.Labels, node.Spec.Taints); node.Labels["a"] != "b" ||
			strings.Contains(text, "control-plane") || node.Status.NodeInfo.KubeletVersion != "v1.37.0" {
			b.Errorf("got %s on %s", text, node.Status.NodeInfo.KubeletVersion)
		}
		manifests := b.manifests()
		if manifests["05-flannel"] != "" || b.site.Cluster.NodeReady("cp1") || manifests["11-core-dns"] == "" ||
			!strings.Contains(manifests["10-kube-proxy"], "kube-proxy:v1.37.0") ||
			!strings.Contains(manifests["11-kube-config-in-cluster"], "127.0.0.10:6443") {
			b.Errorf("got %v", manifests)
		}
	})
}

// manifests returns the first machine's texts and URLs, by their IDs.
func (b *bench) manifests() map[string]string {
	n := b.nodes[0]
	n.mu.Lock()
	defer n.mu.Unlock()
	all := maps.Clone(n.boot.manifests.inline)
	maps.Copy(all, n.boot.manifests.urls)
	return all
}

func TestManifestsFromDocuments(t *testing.T) {
	onBench(t, "", talos14, func(b *bench) {
		// The lab downloads from loopback only, so this one is never asked for.
		const address = "https://manifests.invalid/a.yaml"
		b.edit(b.runningDocuments(nil), edits{
			"KubeInlineManifestConfig/own": "manifest: '{apiVersion: v1, kind: ConfigMap, " +
				"metadata: {name: own, namespace: kube-system}}'",
			"KubeExternalManifestConfig/far": "url: '" + address + "'",
			"KubeProxyConfig":                imageOf(kubeProxy) + ", mode: ipvs",
		})
		core := b.site.Cluster.Kube.Typed.CoreV1()
		list, err := core.ConfigMaps("kube-system").List(b.Context(), metav1.ListOptions{})
		b.must(err)
		var names string
		for _, item := range list.Items {
			names += item.Name + " "
		}
		if strings.Count(names, "kube-proxy-config-") != 2 || !strings.Contains(names, "own ") ||
			b.manifests()["99-far"] != address || !b.nodes[0].Settled() {
			b.Errorf("got %s and %v", names, slices.Sorted(maps.Keys(b.manifests())))
		}
	})
}

func TestAWorkersKubeletNeedsTheClustersCA(t *testing.T) {
	onBench(t, "", talos14, func(b *bench) {
		b.runningDocuments(nil)
		other, err := sim.NewCA("other")
		b.must(err)
		b.must(b.add().StartConfigured([]byte(b.inDocuments("worker", nil))))
		b.must(b.add().StartConfigured([]byte(b.inDocuments("worker",
			edits{"KubeAPIServerCAConfig": fmt.Sprintf("acceptedCAs: [%q]", other.Cert)}))))
		time.Sleep(time.Minute)
		if trusting, lost := b.nodes[1].Settled(), b.nodes[2].Settled(); !trusting || lost {
			b.Errorf("ready with the cluster's CA: %v, and with another: %v", trusting, lost)
		}
	})
}

func TestAVethEndsDefaultDHCP(t *testing.T) {
	onBench(t, "", talos14, func(b *bench) {
		b.edit(b.runningDocuments(nil), edits{"VethConfig/a": "peer: {name: b}"})
		if b.nodes[0].Has("127.0.0.11") {
			b.Error("the machine keeps its lease")
		}
	})
}

func TestAnUnattendedInstall(t *testing.T) {
	first := func(b *bench, install string) *Node {
		n := b.add()
		b.must(n.StartBlank(talos14))
		b.edit(dial(n, &tls.Config{InsecureSkipVerify: true}), edits{"UnattendedInstallConfig": install})
		return n
	}
	wantDisk := func(b *bench, want string) {
		b.Helper()
		if got := b.nodes[0].InEffect().InstallDisk; got != want {
			b.Errorf("installed on %q", got)
		}
	}
	onBench(t, "takes the first match", talos14, func(b *bench) {
		first(b, installOn("disk.size > 1u * GB"))
		wantDisk(b, "/dev/sda")
		b.wantEvents(sim.EventUp, "cp1")
	})
	onBench(t, "waits for a config that matches", talos14, func(b *bench) {
		c := dial(first(b, installOn(`disk.dev_path == "/dev/disk/by-id/lab-vda"`)), b.trust)
		b.wantEvents(EventInstallWaits, "cp1")
		b.wantEvents(sim.EventDown)
		b.wantError(c.Bootstrap(b.Context(), &machine.BootstrapRequest{}), codes.FailedPrecondition, "not available")
		b.edit(c, edits{"UnattendedInstallConfig": installOn(`"/dev/disk/by-id/lab-vda" in disk.symlinks`)})
		wantDisk(b, "/dev/vda")
		b.must(c.Bootstrap(b.Context(), &machine.BootstrapRequest{}))
	})
	onBench(t, "that waits is forgotten at a reboot", talos14, func(b *bench) {
		b.must(first(b, installOn("false")).Inject(sim.Reboot))
		time.Sleep(time.Minute)
		b.wantEvents("maintenance", "cp1")
	})
	onBench(t, "that is absent installs nothing", talos14, func(b *bench) {
		first(b, without)
		b.wantEvents("maintenance", "cp1")
	})
}

func TestTheNewKindsKeepAMachineFromTalos13(t *testing.T) {
	upgrade := func(b *bench, c *client.Client, version string) {
		//nolint:staticcheck // It is the call that all versions have.
		_, err := c.MachineClient.Upgrade(b.Context(), &machine.UpgradeRequest{Image: installer(version)})
		b.must(err)
	}
	onBench(t, "its installer refuses them", talos14, func(b *bench) {
		upgrade(b, b.runningDocuments(nil), "v1.13.7")
		time.Sleep(time.Minute)
		b.wantEvents(sim.EventRollback, "cp1")
	})
	onBench(t, "it does not boot on those that were staged", talos14, func(b *bench) {
		c := b.running(1)
		b.must(b.apply(c, modeStaged, b.inDocuments("controlplane", nil)))
		upgrade(b, c, "v1.13.7")
		time.Sleep(time.Minute)
		b.wantEvents("no-boot", "cp1")
	})
}
