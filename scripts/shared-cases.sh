#!/usr/bin/env bash
# Checks gitopsctl against cases that are kept outside the repository. Only offline commands are run:
# the cases name addresses that are not ours.
#
# usage: scripts/shared-cases.sh FOLDER GITOPSCTL
#
# FOLDER holds:
#   cases/talhelper/*/input     a talhelper repository without its secrets
#   cases/talhelper/*/expected  what talhelper renders from it; without one, the import must be refused
#   cases/homelab, cases/edge   a Talos and a K3s fleet without their secrets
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
	echo "token: made-for-this-run" >token.yaml
	renders edge token.yaml && ls edge.out/edge/*/config.yaml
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
check homelab homelab
check edge edge
exit "$failed"
