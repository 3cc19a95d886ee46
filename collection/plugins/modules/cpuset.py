#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: cpuset
short_description: Keep named CPU partitions on a node
description:
  - Makes each partition a systemd slice and, unless it is shared, a cgroup v2 partition on which nothing else runs.
  - Partitions come back after a restart of their slice and after a reboot. systemd is never reloaded.
  - Shrinking or removing a partition that holds processes, or taking CPUs from pinned ones, needs V(drain) in O(allow).
    No process is ever killed.
  - On a node with a kubelet it refuses partitions that collide with the CPU manager, and returns the settings that fit.
requirements:
  - cgroup v2 and systemd 244
  - Linux 6.1 for isolated partitions
extends_documentation_fragment: [farfleet.node.options.cpusets, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Set CPUs aside for inference and training
  farfleet.node.cpuset:
    partitions:
      - {name: inference, cpus: "8-15", isolation: exclusive}
      - {name: training, cores: 4, near_gpu: 0}
  register: cpusets

- name: Run a container in the first partition
  ansible.builtin.command: docker run --rm {{ cpusets.partitions[0].usage.docker }} busybox nproc
  changed_when: false

- name: Remove every partition
  farfleet.node.cpuset:
    state: absent
"""

RETURN = r"""
partitions:
  description: The partitions in their declared order, as read back from the kernel; in check mode, as they would be.
  returned: success
  type: list
  elements: dict
  contains:
    name: {description: The declared name., type: str}
    isolation: {description: "V(shared), V(exclusive) or V(isolated).", type: str}
    cpus: {description: Its CPUs., type: str, sample: "4-7,20-23"}
    memory_nodes: {description: The NUMA nodes that its memory comes from., type: str, sample: "0"}
    slice: {description: Its systemd slice., type: str, sample: farfleet_training.slice}
    usage:
      description: The setting that starts work in the partition, for C(docker run), C(systemd-run) and a unit file.
      type: dict
      sample:
        docker: --cgroup-parent=farfleet_training.slice
        systemd_run: --slice=farfleet_training.slice
        unit: Slice=farfleet_training.slice
system_cpus:
  description: The CPUs that are left for everything else.
  returned: success
  type: str
kubelet:
  description: How the kubelet's CPU manager must be set. Null where there is no kubelet, and with O(state=absent).
  returned: success, and when refusing because of the kubelet
  type: dict
  contains:
    conflicts: {description: Why the module refuses., type: list, elements: str}
    settings: {description: "Keys for the KubeletConfiguration, with your own entries kept.", type: dict}
    flags: {description: The same settings as the kubelet's flags., type: list, elements: str}
    file: {description: The file in which the settings take effect. Null where the kubelet has only flags., type: str}
    order: {description: "The steps that resolve the conflicts, in a safe order.", type: list, elements: str}
    system_slice:
      description: The property of C(system.slice) that would keep daemons off the pods' CPUs. farfleet does not set it.
      type: dict
    shared_pods_use_reserved_cpus:
      description: Whether, with these settings, pods without CPUs of their own still run on the reserved ones.
      type: bool
persistent:
  description: Whether the partitions are restored at boot.
  returned: success
  type: bool
steps:
  description: The steps taken, or in check mode those that would be, each with its disruption and opt-ins.
  returned: success, and when refusing for lack of an opt-in
  type: list
  elements: dict
"""
