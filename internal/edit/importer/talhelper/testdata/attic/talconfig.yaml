---
clusterName: attic
talosVersion: "${talosVersion}"
kubernetesVersion: ${kubernetesVersion}
endpoint: https://api.${DOMAIN}:6443
domain: attic.local
allowSchedulingOnMasters: true
additionalApiServerCertSans: &sans
  - 192.0.2.10
  - api.${DOMAIN}
additionalMachineCertSans: *sans
clusterPodNets: [10.50.0.0/16]
cniConfig:
  name: none
imageFactory:
  registryURL: factory.example.com
inlineManifests:
  - name: proxy
    contents: "@./files/proxy.yaml"
    skipEnvsubst: true
  - name: settings
    contents: "@files/settings.yaml"

controlPlane:
  certSANs: [role.example.com]
  nameservers: [192.0.2.53]
  nodeLabels:
    zone: ${ZONE:-north}
  schematic:
    customization:
      extraKernelArgs: [noapic, nolapic]
  ingressFirewall:
    defaultAction: block
    rules:
      - name: apid
        portSelector: {ports: [50000, 2379-2380], protocol: tcp}
        ingress:
          - subnet: 192.0.2.0/24
  patches:
    - |-
      # Nothing here runs privileged.
      cluster:
        apiServer:
          admissionControl:
            $$patch: delete

worker:
  machineSpec: {mode: nocloud, secureboot: true}
  kernelModules:
    - name: drbd
      parameters: [usermode_helper=disabled]
  patches:
    - "@./patches/storage.yaml"

nodes:
  # The one by the window.
  - &first
    hostname: cp1
    ipAddress: 192.0.2.11
    controlPlane: true
    installDisk: /dev/sda
    certSANs: [own.example.com]
    networkInterfaces:
      - deviceSelector: {busPath: "0000:01:*", physical: true}
        mtu: ${MTU}
        addresses: [192.0.2.11/24]
        routes:
          - gateway: 192.0.2.1
        vip: {ip: 192.0.2.10}
        vlans:
          - vlanId: 20
            dhcp: true
            dhcpOptions: {routeMetric: 2048, ipv6: true}
  - <<: *first
    hostname: cp2
    ipAddress: 192.0.2.12
    overrideMachineCertSANs: true
    networkInterfaces:
      - interface: bond0
        addresses: [192.0.2.12/24, 192.0.2.112]
        vip: {ip: 192.0.2.10}
        bond:
          mode: 802.3ad
          lacpRate: fast
          xmitHashPolicy: layer3+4
          primary: eth1
          interfaces: [eth1]
          deviceSelectors:
            - permanentAddr: "02:00:*"
  - hostname: pool
    ipAddress: 192.0.2.21, 192.0.2.22
    ignoreHostname: true
    installDiskSelector: {size: ">= 100GB"}
    nodeTaints: {pool: "true:NoSchedule"}
    nodeAnnotations:
      installer: "{{ .MachineConfig.MachineInstall.InstallImage }}"
    extraManifests: [patches/watchdog.yaml]
    networkInterfaces:
      - interface: br0
        dhcp: true
        bridge:
          interfaces: [eth0]
          stp: {enabled: true}
          vlan: {vlanFiltering: true}
  - hostname: pi
    ipAddress: 192.0.2.23
    installDisk: /dev/mmcblk0
    talosImageURL: registry.example.com:5000/pi
    disableSearchDomain: true
    machineFiles:
      - {path: /var/etc/motd, op: create, permissions: 0o644, content: "$$HOME is $${{ home }}"}
    extensionServices:
      - name: ups
        environment: ["HOST=ups.${DOMAIN}"]
    volumes:
      - name: EPHEMERAL
        provisioning: {maxSize: 20GiB}
    userVolumes:
      - name: data
        provisioning:
          diskSelector: {match: disk.transport == "usb"}
          minSize: 10GiB
        filesystem: {type: ext4}
    networkInterfaces:
      - interface: wg0
        addresses: [198.51.100.2/32]
        wireguard:
          privateKey: ${WIREGUARD_KEY}
          peers:
            - publicKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
              endpoint: 198.51.100.1:51820
              allowedIPs: [198.51.100.0/24]
      - interface: eth0
        dhcp: true
    overridePatches: true
    patches:
      - |-
        machine:
          udev:
            rules: [own]

patches:
  - "@./patches/all.yaml"
