#!/bin/sh
# Builds the Dockerfile with buildah and runs the controller in the image. It pulls nothing: the
# builder image is made of this machine's shell and CA certificates, with its Go and Go's caches
# mounted. It needs Linux and root, and leaves no image behind.
set -eu
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
b() { buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs "$@"; }
fail() {
	echo "image check: $*" >&2
	exit 1
}

goroot=$(go env GOROOT) modules=$(go env GOMODCACHE) cache=$(go env GOCACHE)
go list -deps ./cmd/gitopsctl >/dev/null # fills the module cache

mkdir -p "$work/builder/bin" "$work/builder/tmp"
cp --parents -L /etc/ssl/certs/ca-certificates.crt "$work/builder"
for program in /bin/sh /bin/mkdir /bin/chmod; do
	cp -L "$program" "$work/builder/bin"
	ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents -L -t "$work/builder"
done
builder=$(b from scratch)
b copy -q "$builder" "$work/builder" / >/dev/null
b config --env "PATH=$goroot/bin:/bin" --env "GOMODCACHE=$modules" --env "GOCACHE=$cache" --env GOPROXY=off "$builder"
b commit -q --rm "$builder" localhost/builder >/dev/null

b build -q --pull-never --tag localhost/gitopsctl \
	--build-arg BUILDER_IMAGE=localhost/builder --build-arg VERSION=v0.0.0-check --build-arg BUILD_FLAGS= \
	--volume "$goroot:$goroot:ro" --volume "$modules:$modules" --volume "$cache:$cache" . >/dev/null

[ "$(b inspect --type image --format '{{.OCIv1.Config.User}}' localhost/gitopsctl)" = 65532:65532 ] || fail "the user is not 65532"
container=$(b from --pull-never localhost/gitopsctl)
root=$(b mount "$container")
[ -s "$root/etc/ssl/certs/ca-certificates.crt" ] || fail "no CA certificates"
[ "$(stat -c %a "$root/tmp")" = 1777 ] || fail "/tmp is not writable"
b run "$container" -- gitopsctl version | grep v0.0.0-check || fail "the version is wrong"

# The repository has no cluster, so the controller contacts nothing.
git init -q --initial-branch=main "$work/fleet"
git -C "$work/fleet" -c user.name=check -c user.email=check@example.test commit -q --allow-empty -m "Start the fleet"
chmod -R a+rX "$work"
timeout 10 buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs \
	run --volume "$work/fleet:/fleet:ro" "$container" -- gitopsctl serve --repo /fleet --listen 127.0.0.1:0 >"$work/log" 2>&1 || true
grep msg= "$work/log" || cat "$work/log"
grep -q 'new commit' "$work/log" || fail "the controller did not read its repository"
[ "$(stat -c %u "$root/var/lib/gitopsctl/history.db")" = 65532 ] || fail "the controller did not write its data folder as 65532"
b images localhost/gitopsctl
echo "image check: ok"
