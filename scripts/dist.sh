#!/bin/sh
# Builds an archive for each platform, and their checksums.
#
#   PLATFORMS    OS/ARCH pairs (default: Linux and macOS, amd64 and arm64)
#   VERSION      default: what git describes
#   DIST         the output folder (default: dist)
#   BUILD_FLAGS  for go build (default: -trimpath)
set -eu
cd "$(dirname "$0")/.."

platforms=${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}
version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo dev)}
dist=${DIST:-dist}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp -R LICENSE docs deploy/systemd/gitopsctl.service "$stage"
mkdir -p "$dist"
rm -f "$dist"/gitopsctl_*.tar.gz "$dist/checksums.txt"

for platform in $platforms; do
	os=${platform%/*} arch=${platform#*/}
	archive=$dist/gitopsctl_${version#v}_${os}_${arch}.tar.gz
	rm -f "$stage/gitopsctl"
	# The flags are meant to split into words.
	# shellcheck disable=SC2086
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build ${BUILD_FLAGS--trimpath} -buildvcs=false \
		-ldflags "-s -w -X main.buildVersion=$version" -o "$stage/gitopsctl" ./cmd/gitopsctl
	tar -C "$stage" -czf "$archive" gitopsctl gitopsctl.service LICENSE docs
	echo "$archive"
done

cd "$dist"
if command -v sha256sum >/dev/null; then
	sha256sum gitopsctl_*.tar.gz
else
	shasum -a 256 gitopsctl_*.tar.gz
fi >checksums.txt
echo "$dist/checksums.txt"
