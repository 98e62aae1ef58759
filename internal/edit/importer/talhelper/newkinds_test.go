package talhelper

import "testing"

func TestTalos114(t *testing.T) {
	const settings = `    nodeLabels: {rack: a}
    kernelModules: [{name: nbd}]
  - {hostname: w1, ipAddress: 192.0.2.21, installDiskSelector: {model: big}, nameservers: [192.0.2.53]}
clusterPodNets: [10.42.0.0/16]
additionalApiServerCertSans: [api.example.com]
cniConfig: {name: custom, urls: ["https://example.com/cni.yaml"]}
controlPlane:
  patches:
`
	const (
		proxy   = "    - '{apiVersion: v1alpha1, kind: KubeProxyConfig, enabled: false}'\n"
		node    = "    - '{apiVersion: v1alpha1, kind: KubeNodeConfig, labels: {zone: b}}'\n"
		kubelet = "    - 'machine: {kubelet: {extraArgs: {max-pods: 200}}}'\n"
		key     = "KubeEtcdEncryptionConfig.config.resources[0].providers"
	)
	for name, c := range map[string]struct{ patches, note, contract, cp, worker string }{
		"as talhelper renders it": {
			patches: proxy + kubelet, contract: "v1.13", note: "additionalApiServerCertSans is not carried over",
			cp: `KubeProxyConfig.enabled = false
				KubeNetworkConfig.podSubnets[0] = 10.42.0.0/16
				KubeAuthenticationConfig.configuration.anonymous.enabled = true
				KubeAuthorizerConfig/rbac.type = RBAC
				KubeAPIServerConfig.certExtraSANs
				KubeAPIServerConfig.startupProbes
				KubeFlannelCNIConfig
				KubeletConfig
				SecurityProfileConfig
				machine.nodeLabels.rack = a
				cluster.extraManifests[0] = https://example.com/cni.yaml
				cluster.secretboxEncryptionSecret
				` + key + "[0].secretbox.keys[0].name = key1\n" + key + "[1]",
			worker: `ResolverConfig.hostDNS.enabled = true
				ResolverConfig.nameservers[0].address = 192.0.2.53
				FilesystemTrimConfig.interval = 168h0m0s
				machine.install.diskSelector.model = big
				cluster.network`,
		},
		"with a kind of the release": {
			patches: proxy + node, contract: "v1.14", note: "does not know KubeNodeConfig",
			cp: `KubeNodeConfig.labels.rack = a
				KubeNodeConfig.labels.zone = b
				KernelModuleConfig/nbd.name = nbd
				KubeAPIServerConfig.certExtraSANs[0] = api.example.com
				SecurityProfileConfig.workloadIsolation = true
				machine.kubelet
				` + key + "[0].secretbox.keys[0].name = key2",
			worker: `UnattendedInstallConfig.provisioning.wipe = false
				machine.install`,
		},
		"with that and an old field": {
			patches: node + kubelet, contract: "v1.13", note: "only some of the new documents",
			cp: `KubeNodeConfig.labels.rack = a
				KubeNodeConfig.labels.zone = b
				machine.kubelet.extraArgs.max-pods = 200`,
			worker: "KubeletConfig",
		},
		"with patches from before": {
			patches: "    - 'cluster: {proxy: {disabled: true}}'\n", contract: "v1.13", note: "the patches do not fit",
			cp: "cluster.proxy.disabled = true\nKube", worker: "Kube",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMigration(t, settings+c.patches)
			m.replace(t, "old/talconfig.yaml", "v1.12.6", "v1.14.1")
			m.convert(t, Options{}, c.note)
			m.wantOnce(t, "clusters/new/cluster.yaml", "contract: "+c.contract)
			nodes := m.renderFields(t)
			nodes["cp1"].want(t, c.cp)
			nodes["w1"].want(t, c.worker)
		})
	}
}

func TestAMistakeOnTalos114IsNotBuriedUnderConflicts(t *testing.T) {
	m := newMigration(t, `patches:
  - 'cluster: {proxy: {disabled: true}, scheduler: {extraArgs: {v: 1}}}'
  - 'cluster: {etcd: {extraArgs: {cipher-suites: none}}}'
`)
	m.replace(t, "old/talconfig.yaml", "v1.12.6", "v1.14.1")
	wantNone(t, m.refuse(t, "cipher-suites"), "KubeProxyConfig")
}
