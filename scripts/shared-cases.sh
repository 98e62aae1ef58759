#!/usr/bin/env bash
# Checks gitopsctl against cases that are kept outside the repository. Only offline commands are run:
# the cases name addresses that are not ours.
#
# usage: scripts/shared-cases.sh FOLDER GITOPSCTL
#
# FOLDER holds:
#   cases/talhelper/*/input     a talhelper repository without its secrets
#   cases/talhelper/*/expected  what talhelper renders from it; without one, the import must be refused
#   cases/topf/*                the same for topf; without expected configs, the import must give a valid spec
#   cases/talos-1.14            the configs of contract v1.14 in base/, and patches/* with their results
#   cases/homelab, cases/edge   a Talos and a K3s fleet without their secrets
#   cases/inputs/*              small fleets without their secrets, each with one cluster named demo
#   tools/same-config           compares two folders of Talos configs
set -euo pipefail

if [ $# -ne 2 ]; then
	echo "usage: $0 FOLDER GITOPSCTL" >&2
	exit 2
fi
shared=$(realpath "$1")
gitopsctl=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
talosctl gen secrets -o secrets.yaml
echo "token: made-for-this-run" >token.yaml

imports() {
	local source=$1 fleet=$2
	cp -r "$source/input" "$fleet.input" && chmod -R u+w "$fleet.input" && cp secrets.yaml "$fleet.input/talsecret.yaml" || return
	if [ ! -d "$source/expected" ]; then
		local code=0
		"$gitopsctl" -C "$fleet" import talhelper "$fleet.input/talconfig.yaml" --name imported || code=$?
		[ "$code" -eq 2 ] && [ ! -e "$fleet/clusters" ]
		return
	fi
	"$gitopsctl" -C "$fleet" import talhelper "$fleet.input/talconfig.yaml" --name imported &&
		"$gitopsctl" -C "$fleet" render -o "$work/$fleet.out" &&
		python3 "$shared/tools/same-config" "$source/expected" "$fleet.out/imported"
}

imports_topf() {
	local source=$1 fleet=$2 file
	cp -r "$source/input" "$fleet.input" && chmod -R u+w "$fleet.input" && file=$(find "$fleet.input" -name topf.yaml) &&
		cp secrets.yaml "$(dirname "$file")" && "$gitopsctl" -C "$fleet" import topf "$work/$file" --name imported || return
	if [ ! -d "$source/expected" ]; then
		"$gitopsctl" -C "$fleet" validate
		return
	fi
	"$gitopsctl" -C "$fleet" render -o "$work/$fleet.out" &&
		python3 "$shared/tools/same-config" "$source/expected" "$fleet.out/imported"
}

keeps_renovate_comments() {
	cp -r "$shared/cases/inputs/import-renovate-comments" marked.input && chmod -R u+w marked.input &&
		cp secrets.yaml marked.input/talsecret.yaml &&
		"$gitopsctl" -C marked import talhelper "$work/marked.input/talconfig.yaml" --name imported &&
		[ "$(grep -A 1 '# renovate:' marked/clusters/imported/cluster.yaml | grep -c ' version:')" -eq 2 ]
}

renders() {
	local name=$1 secrets=$2
	cp -r "$shared/cases/$name" "$name" && chmod -R u+w "$name" && cp "$secrets" "$name/clusters/$name/secrets.yaml" &&
		"$gitopsctl" -C "$name" validate &&
		"$gitopsctl" -C "$name" render -o "$work/$name.out" &&
		"$gitopsctl" -C "$name" render -o "$work/$name.again" &&
		diff -rq "$name.out" "$name.again"
}

homelab() {
	renders homelab secrets.yaml || return
	for config in homelab.out/homelab/*.yaml; do
		talosctl validate --strict --mode metal --config "$config" || return
	done
}

edge() {
	renders edge token.yaml && ls edge.out/edge/*/config.yaml
}

# contract114 NAME ROLE EXPECTED [PATCH] renders one node on contract v1.14. Without an expected file, it must be refused.
contract114() {
	local name=$1 role=$2 expected=$3 patch=${4:-} code=0
	mkdir -p "$name/clusters/demo" "$name.expected" && cp secrets.yaml "$name/clusters/demo" || return
	if [ -n "$patch" ]; then cp "$patch" "$name/clusters/demo/patch.yaml"; fi
	local -A patches=([$role]=${patch:+patch.yaml})
	cat >"$name/clusters/demo/cluster.yaml" <<-SPEC
		apiVersion: gitopsctl/v1
		kind: Cluster
		talos: {version: v1.14.0, contract: v1.14, secrets: secrets.yaml}
		kubernetes: {version: v1.36.2, endpoint: "https://192.0.2.10:6443"}
		defaults: {installDisk: /dev/sda, setHostname: false}
		nodes:
		- {name: controlplane, address: 192.0.2.10, role: controlplane, patches: [${patches[controlplane]:-}]}
		- {name: worker, address: 192.0.2.20, role: worker, patches: [${patches[worker]:-}]}
	SPEC
	"$gitopsctl" -C "$name" render -o "$work/$name.out" 2>"$name.said" || code=$?
	cat "$name.said"
	if [ ! -e "$expected" ]; then
		[ "$code" -eq 2 ] && grep -q 'patch.yaml:[0-9]' "$name.said"
		return
	fi
	cp "$expected" "$name.expected/$role.yaml" && python3 "$shared/tools/same-config" "$name.expected" "$name.out/demo" &&
		diff <(grep -oE '^kind: \w+|identity: \{\}' "$expected") <(grep -oE '^kind: \w+|identity: \{\}' "$name.out/demo/$role.yaml")
}

# input NAME VERDICT FILE PATTERN validates and renders a case. The verdict is "refused", "has" or "lacks". The last two
# are about a rendered file, or about "-", which is what validate said.
input() {
	local name=$1 verdict=$2 file=$1.out/demo/$3 pattern=$4 secrets=secrets.yaml code=0
	cp -r "$shared/cases/inputs/$name" "$name" && chmod -R u+w "$name" || return
	if grep -q '^k3s:' "$name/clusters/demo/cluster.yaml"; then secrets=token.yaml; fi
	cp "$secrets" "$name/clusters/demo/secrets.yaml"
	echo "registryPassword: made-for-this-run-too" >"$name/clusters/demo/vars.yaml"
	if [ "$3" = - ]; then file=$name.said; fi
	"$gitopsctl" -C "$name" validate >"$name.said" 2>&1 || code=$?
	cat "$name.said"
	if [ "$verdict" = refused ]; then
		[ "$code" -eq 2 ] && grep -qE -- "$pattern" "$file" && ! "$gitopsctl" -C "$name" render -o "$work/$name.out"
		return
	fi
	[ "$code" -eq 0 ] && "$gitopsctl" -C "$name" render -o "$work/$name.out" && [ -s "$file" ] || return
	if grep -qzP -- "$pattern" "$file"; then [ "$verdict" = has ]; else [ "$verdict" = lacks ]; fi
}

failed=0
check() {
	local name=$1
	shift
	if "$@" >log 2>&1; then
		echo "ok   $name: $(grep -v '^  hint' log | tail -n 1)"
	else
		echo "FAIL $name"
		sed 's/^/     /' log
		failed=1
	fi
}

for source in "$shared"/cases/talhelper/*/; do
	name=$(basename "$source")
	check "talhelper/$name" imports "${source%/}" "talhelper-$name"
done
for source in "$shared"/cases/topf/*/; do
	name=$(basename "$source")
	check "topf/$name" imports_topf "${source%/}" "topf-$name"
done
check inputs/import-renovate-comments keeps_renovate_comments
for role in controlplane worker; do
	check "talos-1.14/$role" contract114 "114-$role" "$role" "$shared/cases/talos-1.14/base/$role.yaml"
done
for source in "$shared"/cases/talos-1.14/patches/*; do
	name=$(basename "$source")
	check "talos-1.14/$name" contract114 "114-$name" "$(cat "$source/role")" "$source/expected.yaml" "$source/patch.yaml"
done
check homelab homelab
check edge edge
while read -r name verdict file pattern; do
	check "inputs/$name" input "$name" "$verdict" "$file" "$pattern"
done <<'INPUTS'
114-conflict-passes             refused -                   patch.yaml:2: .*machine.kubelet and KubeletConfig
114-delete-does-nothing         refused -                   patch.yaml:3: .*cluster.network.cni.name
114-diff-masked                 lacks   -                   patch.yaml
114-resolver-hostdns            has     cp1.yaml            kind: ResolverConfig\s+hostDNS:
cilium-direct-routes-in-tunnel  refused -                   cluster.yaml:10: .*autoDirectNodeRoutes
cilium-strict-replacement       refused -                   cluster.yaml:10: .*kubeProxyReplacement
dual-stack-cilium               has     cp1.yaml            ipv6:\s+enabled: true
endpoint-without-port           has     -                   https://192.0.2.10:6443
k3s-append-key                  has     w1/config.yaml      proxy-mode=ipvs\s+- ipvs-strict-arp=true
k3s-dual-stack-vip              lacks   cp1/config.yaml     node-ip
k3s-empty-wildcard-mirror       has     w1/registries.yaml  mirrors:\s+'\*': \{\}
k3s-registry-settings           has     cp1/registries.yaml (?s)password: made-for.*ca_file: .*rewrite:
k3s-role-label-flag             refused -                   cluster.yaml:6: .*node-label
k3s-s3-endpoint-with-scheme     refused -                   cluster.yaml:9: .*etcd-s3-endpoint
k3s-single-server-etcd          refused -                   k3s.embeddedEtcd: true
mirror-with-path                has     cp1.yaml            /v2/hub\s+overridePath: true
null-label                      lacks   cp1.yaml            exclude-from-external-load-balancers
pod-range-too-small             refused -                   cluster.yaml:5: .*room for 2
podsecurity-repeats-kube-system has     cp1.yaml            namespaces:\s+- kube-system\s+- storage\s+runtimeClasses
ranges-of-different-families    refused -                   cluster.yaml:6: .*10.42.0.0/16.*fd00:43::/112
talos-broken-inline-manifest    refused -                   patch.yaml:4: .*"storage"
talos-same-short-name           refused -                   registerWithFQDN
talos-worker-role-label         lacks   w1.yaml             node-role.kubernetes.io/worker
talos-worker-taint              lacks   w1.yaml             nodeTaints
INPUTS
exit "$failed"
