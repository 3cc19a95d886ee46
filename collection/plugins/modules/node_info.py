#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: node_info
short_description: Describe a node's GPUs, MIG devices, MLUs, CPUs and container runtimes
description:
  - Only reads. It works on a node with no NVIDIA driver.
  - Needs root to list MIG instances.
attributes:
  check_mode:
    description: Answers the same in check mode.
    support: full
  diff_mode:
    description: There is never a change to show.
    support: none
  idempotent:
    description: Never changes anything.
    support: full
extends_documentation_fragment: [farfleet.node.common]
"""

EXAMPLES = r"""
- name: Describe the node
  become: true
  farfleet.node.node_info:
  register: node

- name: List its MIG UUIDs
  ansible.builtin.debug:
    msg: "{{ node.gpus | map(attribute='instances') | flatten | map(attribute='devices') | flatten
      | map(attribute='uuid') }}"
"""

RETURN = r"""
gpus:
  description: The NVIDIA GPUs, by index.
  returned: success
  type: list
  elements: dict
  contains:
    index: {description: The GPU's index in C(nvidia-smi)., type: int}
    uuid: {description: The GPU's UUID., type: str}
    name: {description: The driver's name for the card., type: str, sample: NVIDIA H100 80GB HBM3}
    model: {description: "farfleet's key for the model, or the name of an unknown card.", type: str, sample: H100-80GB}
    memory_mib: {description: The whole card's memory., type: int}
    pci_address: {description: The PCI address as in sysfs., type: str, sample: "0000:1b:00.0"}
    pci_device_id: {description: The device and vendor., type: str, sample: "0x233010DE"}
    pci_subsystem_id: {description: The subsystem's device and vendor., type: str, sample: "0x16C110DE"}
    minor: {description: The N of C(/dev/nvidiaN)., type: int}
    local_cpus: {description: The CPUs nearest to the card., type: str, sample: "0-7,16-23"}
    device_files:
      description: The files in C(/dev) that work must be allowed to open, by the UUID of the GPU or of each MIG device.
      type: dict
    mig_capable: {description: Whether the card has MIG., type: bool}
    mig_enabled: {description: The MIG mode in effect., type: bool}
    mig_pending: {description: The MIG mode after the next reset. It differs while a change is pending., type: bool}
    owner: {description: "C(mig), C(workload:NAME), or null where farfleet does not manage the GPU.", type: str}
    processes: {description: The C(pid) and C(name) of each process while MIG is off., type: list, elements: dict}
    profiles:
      description: The kinds of instance that the card offers.
      type: list
      elements: dict
      sample:
        - name: 3g.40gb
          enum: 2
          id: 9
          compute_slices: 3
          memory_slices: 4
          starts: [0, 4]
          max_count: 2
          memory_mib: 40448
    instances:
      description: The GPU instances, each with its MIG devices. C(start) and C(size) count memory slices.
      type: list
      elements: dict
      sample:
        - id: 2
          placement: 3g.40gb@4
          profile: 3g.40gb
          start: 4
          size: 4
          devices:
            - name: 3g.40gb
              id: 0
              uuid: MIG-5c89852c-d268-c3f3-1b07-005d5ae1dc3f
              compute_slices: 3
              processes: [{pid: 4242, name: python3}]
lost_gpus:
  description: Each card that does not answer, with C(index), and C(pci_address), C(pci_device_id) and C(model) or null.
  returned: success
  type: list
  elements: dict
unlisted_gpus:
  description: Each card that is on the PCI bus but missing from the driver's list, as in RV(lost_gpus) with no index.
  returned: success
  type: list
  elements: dict
gpus_on_bus:
  description: How many NVIDIA cards are on the PCI bus, whether or not a driver is bound to them.
  returned: success
  type: int
boot_layouts:
  description: The UUIDs of the GPUs whose layout farfleet restores at boot.
  returned: success
  type: list
  elements: str
driver_version:
  description: The NVIDIA driver's version, or null.
  returned: success
  type: str
gpu_error:
  description: Why the driver cannot be used, or which cards do not answer. Null if all is well.
  returned: success
  type: str
slurm_types:
  description:
    - Whether the node's GRES types are named after the V(board), as C(h20), or after the V(model), as C(h100_96gb).
    - It is V(model) only on a node whose Slurm file was first written that way.
  returned: success
  type: str
competing_managers:
  description: Other MIG managers that are enabled or running on the node.
  returned: success
  type: list
  elements: str
mlus:
  description: The Cambricon C(cards), with their C(model), sharing C(mode) and C(driver_version).
  returned: success
  type: dict
cpus:
  description: The C(online) CPUs, C(cores), C(sockets), C(numa_nodes), C(cgroup_version) and farfleet's C(partitions).
  returned: success
  type: dict
runtimes:
  description: The container C(engines), the NVIDIA C(toolkit_version) and the C(cdi_devices).
  returned: success
  type: dict
scheduler:
  description:
    - The scheduler whose daemon runs on the node, or null. Its C(name) is as in C(farfleet_scheduler).
    - C(node_name) is what Kubernetes or Slurm calls the node, or null where that is not known.
  returned: success
  type: dict
  sample: {name: kubernetes, node_name: gpu-01}
"""
