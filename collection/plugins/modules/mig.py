#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: mig
short_description: Converge the MIG mode and instances of NVIDIA GPUs
description:
  - Works out every placement before touching a card. It destroys as few instances as it can; the rest keep their UUIDs.
  - Keeps instances that have processes. If one is in the way, the task fails before any change and names the
    processes.
  - Reads the result back, restores the earlier layout if a step fails, and brings the layout back at boot.
  - Needs root, in check mode too.
notes:
  - Where C(farfleet_scheduler) is set for the host, destroying any instance or changing the MIG mode needs
    O(allow=drain), and a layout that its C(mig_strategy) cannot serve is refused. The module does not drain; the
    playbook C(farfleet.node.site) does.
  - A card that cannot be read is named in a warning. If that card is selected, the task changes the other
    cards and then fails.
seealso:
  - module: farfleet.node.node_info
  - module: farfleet.node.reconcile
extends_documentation_fragment: [farfleet.node.options.mig, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Partition two GPUs, place a third exactly, and keep a fourth whole
  become: true
  farfleet.node.mig:
    gpus:
      - devices: [0, 1]
        profiles: {3g.40gb: 1, 1g.10gb: 4}
      - devices: [2]
        placements: [4g.40gb@0, 3g.40gb@4]
      - devices: [3]
        enabled: false
    pause_services: [nvidia-dcgm]

- name: Give each model its own layout, rebooting virtual machines that need it
  become: true
  farfleet.node.mig:
    gpus:
      - {devices: all, device_filter: A100-40GB, profiles: {1g.5gb: 7}}
      - {devices: all, device_filter: H100-80GB, profiles: {1g.10gb: 7}}
    allow: [reboot]

- name: Put back what was there before
  become: true
  farfleet.node.mig:
    state: absent
"""

RETURN = r"""
gpus:
  description:
    - Every GPU of the node, as M(farfleet.node.node_info) describes it, without C(local_cpus) and C(device_files).
    - In check mode this is the predicted result, and a new instance or device has no C(id) or C(uuid) yet.
  returned: success, unless O(state=absent) finds no GPU to release
  type: list
  elements: dict
steps:
  description: The steps taken, or in check mode and on refusal those that would be.
  returned: success or refusal
  type: list
  elements: dict
  sample:
    - action: destroy_instance
      target: GPU 0
      summary: destroy 3g.40gb@4
      disruption: instance_loss
      needs: []
      occupants: []
competing_managers:
  description: Other MIG managers that are enabled or running on the node.
  returned: with RV(gpus)
  type: list
  elements: str
  sample: [nvidia-mig-manager.service]
persistent:
  description: Whether layouts are restored at boot, which needs systemd.
  returned: success
  type: bool
rebooted:
  description: The node was rebooted to change a MIG mode.
  returned: after a reboot
  type: bool
error:
  description: The failure's C(kind), C(where), C(cause) and C(remedy).
  returned: failure
  type: dict
completed:
  description: The steps that were taken before a failure.
  returned: when a step fails
  type: list
  elements: dict
restored:
  description: Whether the earlier state was brought back. Instances that were made again have new UUIDs.
  returned: when a step fails
  type: bool
"""
