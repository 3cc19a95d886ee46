#!/bin/sh
# Fills build/runtime with three Debian releases' containerd and Docker, and with a chroot that has apt, dnf and
# a signed repository of empty toolkit packages. It is rebuilt only when this file changes.
set -eu

out="$(cd "$(dirname "$0")/../../.." && pwd)/build/runtime"
recipe="$(sha256sum < "$0")"
[ "$(cat "$out/recipe" 2> /dev/null)" != "$recipe" ] || exit 0

if ! command -v mmdebstrap > /dev/null; then
    apt-get update --quiet --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --quiet --no-install-recommends mmdebstrap
fi
rm -rf --one-file-system "$out"
mkdir -p "$out/apt/lists/partial"
cd "$out"

private_apt() {
    apt-get --quiet --quiet -o Dir::Etc::SourceList="$out/apt/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$out/apt/lists" -o Dir::Cache="$out/apt" -o Acquire::Languages=none \
        -o APT::Sandbox::User=root "$@"
}
release="$(. /etc/os-release && echo "$VERSION_CODENAME")"
mirror="$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" 'Component: main' | head -n 1)"
for suite in bookworm trixie forky; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done > apt/sources.list
private_apt update
for suite in bookworm trixie forky; do
    private_apt download "containerd/$suite" "docker.io/$suite" runc/bookworm
    [ "$suite" = bookworm ] || private_apt download "docker-cli/$suite"
    for package in ./*.deb; do dpkg --extract "$package" "$suite"; done
    rm ./*.deb
done
rm -r apt

mmdebstrap --quiet --variant=apt --dpkgopt='force-unsafe-io' --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --include=dnf,rpm,createrepo-c,apt-utils,gpg,gpg-agent \
    bookworm node "$mirror"
: > node/etc/apt/sources.list
chroot node sh -eu > /dev/null <<'REPOSITORY'
export HOME=/root
deb="/repository/stable/deb/$(dpkg --print-architecture)"
rpm="/repository/stable/rpm/$(uname -m)"
mkdir -p "$deb" "$rpm" /tmp/package/DEBIAN
cd /tmp
for version in 1.17.8 1.18.0; do
    needs=
    for name in libnvidia-container1 libnvidia-container-tools nvidia-container-toolkit-base nvidia-container-toolkit; do
        printf '%s\n' "Package: $name" "Version: $version-1" 'Architecture: all' 'Maintainer: none' \
            'Description: empty' ${needs:+"Depends: $needs (= $version-1)"} > package/DEBIAN/control
        dpkg-deb --build package "$deb"
        printf '%s\n' "Name: $name" "Version: $version" 'Release: 1' 'BuildArch: noarch' 'Summary: empty' \
            'License: none' ${needs:+"Requires: $needs = $version-1"} %description %files > package.spec
        rpmbuild --quiet -bb --define "_rpmdir $rpm" package.spec
        needs="$name"
    done
done
gpg --quiet --batch --passphrase '' --quick-generate-key repository rsa2048 sign never
gpg --armor --export > /repository/gpgkey
cd "$deb"
apt-ftparchive packages . > Packages
apt-ftparchive release . | gpg --clearsign > /tmp/InRelease
mv /tmp/InRelease .
createrepo_c --quiet "$rpm"
gpg --armor --detach-sign "$rpm/repodata/repomd.xml"
gpgconf --kill gpg-agent
rm -r /root/.gnupg
REPOSITORY
mv node/repository repository

echo "$recipe" > recipe
