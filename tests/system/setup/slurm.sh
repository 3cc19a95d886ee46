#!/bin/sh
# Unpacks Debian's Slurm into build/slurm. Installing it would add users, services and files in /etc.
set -eu

out="$(cd "$(dirname "$0")/../../.." && pwd)/build/slurm"
test -x "$out/usr/sbin/slurmd" && exit

rm -rf "$out.draft"
mkdir -p "$out.draft/packages"
cd "$out.draft/packages"
wanted="slurmd slurmctld slurm-client slurm-wlm-basic-plugins"
apt-cache show slurmd > /dev/null 2>&1 || apt-get update --quiet --quiet
libraries="$(apt-get install --simulate --no-install-recommends $wanted | awk '$1 == "Inst" {print $2}')"
apt-get download --quiet --quiet -o APT::Sandbox::User="$(id -un)" $wanted $libraries
for package in *.deb; do dpkg --extract "$package" ..; done
cd ../usr/sbin
# The daemons tell what they are by their name: as slurmd-wlm, one ignores Gres= in slurm.conf.
for program in *-wlm; do ln -s "$program" "${program%-wlm}"; done
cd ../../..
rm -rf "$out.draft/packages" "$out"
mv "$out.draft" "$out"
