#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: scheduler_config
short_description: Tell Slurm, Mesos or Nomad which devices a node has
description:
  - Writes one file from the node's present state, with MIG devices in place of their parent GPU.
  - From then on the file is written again whenever farfleet changes the devices or CPU partitions, and at boot.
  - It warns when a change would stop the scheduler's agent from recovering its tasks. It restarts nothing.
  - Replacing a file that farfleet did not write needs V(takeover) in O(allow).
notes:
  - A Slurm file lists one node's devices. So the module refuses a file that several nodes share, and a file that a
    configless slurmd would not read.
  - Mesos needs a patched agent for MIG devices.
extends_documentation_fragment: [farfleet.node.options.scheduler_config, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Write Slurm's gres.conf
  farfleet.node.scheduler_config:
    format: slurm
  register: slurm_devices

- name: Show what this node's line in slurm.conf needs
  ansible.builtin.debug:
    var: slurm_devices.gres

- name: Give Nomad two of the GPUs
  farfleet.node.scheduler_config:
    format: nomad
    devices: [0, 1]
"""

RETURN = r"""
path:
  description: The file on the node.
  returned: when O(state=present)
  type: str
devices:
  description: The devices that the file lists.
  returned: when O(state=present)
  type: list
  elements: dict
  contains:
    uuid: {description: The UUID of the MIG device or whole GPU., type: str}
    gpu: {description: The index of its GPU., type: int}
    type: {description: Its GRES type., type: str, sample: h100_3g.40gb}
    files: {description: The files in /dev that a task on it must be able to open., type: list, elements: str}
gres:
  description: What the node's line in slurm.conf needs. Empty where there is no device.
  returned: when O(format=slurm)
  type: str
  sample: Gres=gpu:h100_1g.10gb:4,gpu:h100_3g.40gb:1
flags:
  description: The Mesos agent's flags.
  returned: when O(format=mesos)
  type: list
  elements: str
reserved_cores:
  description: The CPUs that Nomad must not use, because they are in a partition or listed in C(farfleet_cpusets).
  returned: when O(format=nomad)
  type: str
ignored_gpu_ids:
  description: The UUIDs that are withheld from Nomad.
  returned: when O(format=nomad)
  type: list
  elements: str
persistent:
  description: Whether the file is written again at boot.
  returned: success
  type: bool
steps:
  description: The steps taken, or in check mode those that would be, each with its disruption and opt-ins.
  returned: success, and when refusing for lack of an opt-in
  type: list
  elements: dict
"""
