#!/bin/sh
# Usage: scripts/tools.sh PROGRAM...
#
# Makes sure of the programs that the tests and the demo run. One that is on PATH is used as
# it is. Any other goes into .tools/bin, which the caller puts on PATH.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:$tools/bin:/usr/sbin
kubernetes=1.34.3

conda_package() {
	case $1 in
	actionlint) echo actionlint=1.7.12 ;;
	etcd) echo etcd=3.4.16 ;;
	gitea) echo gitea=1.25.5 ;;
	golangci-lint) echo golangci-lint=2.12.2 ;;
	helm) echo kubernetes-helm=4.2.0 ;;
	kube-apiserver | kube-controller-manager | kube-scheduler) echo "kubernetes-server=$kubernetes" ;;
	kubectl) echo "kubernetes-client=$kubernetes" ;;
	sops) echo go-sops=3.13.1 ;;
	talosctl) echo talosctl=1.12.6 ;;
	weed) echo seaweedfs=4.18 ;;
	esac
}

debian_package() {
	case $1 in
	buildah | busybox | chromium | curl | git) echo "$1" ;;
	ssh | ssh-agent | ssh-keygen) echo openssh-client ;;
	sshd) echo openssh-server ;;
	systemd-analyze) echo systemd ;;
	esac
}

have() {
	command -v "$1" >/dev/null
}

fail() {
	echo "$0: $*" >&2
	exit 1
}

# Each package has its own environment, and only the program is linked: what comes with it,
# such as another git, must not get on PATH.
from_conda() {
	environment=conda/${2%%=*}-${2#*=}
	if [ ! -x "$tools/$environment/bin/$1" ]; then
		rm -rf "${tools:?}/$environment"
		micromamba create --quiet --yes --prefix "$tools/$environment" --override-channels --channel conda-forge "$2" >&2
	fi
	ln -sf "../$environment/bin/$1" "$tools/bin/$1"
}

from_envtest() {
	folder=$(go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 use 1.34.x --bin-dir "$tools/envtest" --print path)
	ln -sf "$folder/$1" "$tools/bin/$1"
}

# setup-envtest has no controller manager and no scheduler.
from_kubernetes() {
	url=https://dl.k8s.io/release/v$kubernetes/bin/linux/$(go env GOHOSTARCH)/$1
	curl --fail --silent --show-error --location --output "$tools/$1.part" "$url"
	sum=$(curl --fail --silent --show-error --location "$url.sha256")
	echo "$sum  $tools/$1.part" | sha256sum --check --quiet >&2
	chmod +x "$tools/$1.part"
	mv "$tools/$1.part" "$tools/bin/$1"
}

from_debian() {
	if [ "$(id -u)" != 0 ] || ! have apt-get; then
		fail "install these with your package manager:$1"
	fi
	apt-get update -qq >&2
	# shellcheck disable=SC2086 # a list of packages
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $1 >&2
}

[ $# -gt 0 ] || fail "name the programs, such as: etcd kube-apiserver"
mkdir -p "$tools/bin"
packages=
for program; do
	have "$program" && continue
	conda=$(conda_package "$program")
	debian=$(debian_package "$program")
	[ -n "$conda$debian" ] || fail "$program is not on PATH, and is not a program that this script installs"
	echo "Installing $program" >&2
	if [ -n "$debian" ]; then
		packages="$packages $debian"
	elif have micromamba; then
		from_conda "$program" "$conda"
	else
		case $program in
		etcd | kube-apiserver | kubectl) from_envtest "$program" ;;
		kube-controller-manager | kube-scheduler) from_kubernetes "$program" ;;
		*) fail "put $program or micromamba on PATH" ;;
		esac
	fi
done
[ -z "$packages" ] || from_debian "$packages"

for program; do
	have "$program" || fail "$program is still missing"
done
