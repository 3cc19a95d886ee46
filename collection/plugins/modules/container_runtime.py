#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: container_runtime
short_description: Make Docker, containerd or CRI-O ready for NVIDIA GPUs
description:
  - Adds the nvidia runtime to a container engine, and keeps the CDI specification current.
  - It runs the node's C(nvidia-ctk) on a scratch copy of the engine's configuration, and takes only the NVIDIA
    settings from the result, so your settings and comments stay. Each file is backed up and replaced atomically.
  - Docker and CRI-O are reloaded. containerd is restarted, which needs V(restart) in O(allow) while it runs
    containers. If the engine does not take the change, its files are restored.
  - It refuses to configure the engines that come with k3s, RKE2, MicroK8s, k0s, Canonical Kubernetes and the docker
    snap. It also refuses rootless Docker, and a runtime that the GPU Operator manages. The error says what to do.
extends_documentation_fragment: [farfleet.node.options.runtime, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Make nvidia Docker's default runtime, with CDI
  farfleet.node.container_runtime:
    engine: docker
    default: true
    cdi: true

- name: Install the toolkit and configure containerd, even under running pods
  farfleet.node.container_runtime:
    engine: containerd
    toolkit:
      version: 1.17.8
    allow: [restart]

- name: Undo all of it
  farfleet.node.container_runtime:
    state: absent
"""

RETURN = r"""
engine:
  description: The engine that was configured.
  type: str
  returned: with an engine
running:
  description: Whether the engine's service is running. A stopped engine gets the new settings when it starts.
  type: bool
  returned: with an engine
runtimes:
  description: The runtimes in its merged configuration.
  type: list
  elements: str
  returned: with an engine
  sample: [nvidia, runc]
default_runtime:
  description: Its default runtime, or V(built-in) where CRI-O's files name none.
  type: str
  returned: with an engine
files:
  description: The files in which farfleet has set something.
  type: list
  elements: str
  returned: with an engine
  sample: [/etc/docker/daemon.json]
cdi_specification:
  description: The path of the CDI specification.
  type: str
  returned: with O(cdi=true)
persistent:
  description: Whether the CDI specification is made again at boot.
  type: bool
  returned: with O(cdi=true)
toolkit_version:
  description: The version of the toolkit's packages.
  type: str
  returned: with O(toolkit)
  sample: 1.17.8-1
unverified:
  description: Why containers may not get their GPUs although nothing is left to change, such as a failed CRI plugin.
  type: list
  elements: str
  returned: when there is a reason
steps:
  description: What was done, or in check mode would be, each with its disruption and the opt-ins that it needs.
  type: list
  elements: dict
  returned: success
"""
