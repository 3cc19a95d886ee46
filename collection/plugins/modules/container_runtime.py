"""Documents the container_runtime action."""

DOCUMENTATION = r"""
module: container_runtime
short_description: Make Docker, containerd or CRI-O ready for NVIDIA GPUs
description:
  - Adds the nvidia runtime to a container engine, and keeps the CDI specification current.
  - The node's C(nvidia-ctk) works on a scratch copy. Only the NVIDIA settings are taken from it, so the site's
    settings and comments stay. Each file is backed up and replaced atomically.
  - Docker and CRI-O are reloaded. containerd is restarted, which needs V(restart) in O(allow) while it runs
    containers. If the engine does not take the change, its files are restored.
  - The generated files of k3s and RKE2 are never edited.
extends_documentation_fragment: farfleet.node.converge
options:
  state:
    description: V(absent) takes back what farfleet set and installed, and puts back what it replaced.
    type: str
    choices: [present, absent]
    default: present
  engine:
    description:
      - The engine to configure. V(none) keeps only the toolkit and CDI, as for Podman, k3s and RKE2.
      - Required unless O(state=absent), which without it covers every engine.
    type: str
    choices: [docker, containerd, crio, none]
  default:
    description: Whether nvidia is the default runtime. Left out, the site's own choice stands.
    type: bool
  cdi:
    description: Turn CDI on in the engine, and keep the specification current through MIG changes and reboots.
    type: bool
    default: false
  cgroup_driver:
    description:
      - The nvidia runtime's cgroup driver, for containerd.
      - Left out, it is kubelet's, or else that of the default runtime.
    type: str
    choices: [systemd, cgroupfs]
  toolkit:
    description:
      - Install the NVIDIA Container Toolkit with apt or dnf, and hold it at one version.
      - Left out, packages are not touched.
    type: dict
    suboptions:
      version:
        description: The toolkit's version. The package revision is 1 unless given, as in V(1.17.8-2).
        type: str
        required: true
      repository:
        description: NVIDIA's package repository or a mirror of it. V(none) uses the node's own package sources.
        type: str
        default: https://nvidia.github.io/libnvidia-container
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
  description: Whether its service runs. If not, it is configured and uses the settings once it starts.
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
  description: The files that hold settings of farfleet's.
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
steps:
  description: What was done, or in check mode would be, each with its disruption and the opt-ins that it needs.
  type: list
  elements: dict
  returned: success
"""
