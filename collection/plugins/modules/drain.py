#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: drain
short_description: Take a node out of its scheduler's service, or put it back
description:
  - Drains a node as C(farfleet.node.site) does, for use in your own playbooks. Options that you leave out come from
    the host's C(farfleet_scheduler).
  - On Kubernetes it cordons the node, evicts its pods within their disruption budgets, and pauses the GPU Operator's
    components. On Slurm it drains the node and waits for its jobs. Otherwise it runs O(drain_command).
  - A drain that cannot finish is undone. Resuming never lifts a cordon or drain that someone else set.
  - If you drain a node with this module, resume it with this module too. C(farfleet.node.site) leaves it drained.
options:
  state:
    description: V(resumed) restarts the device plugin or slurmd, waits until the node is healthy, and ends the drain.
    type: str
    choices: [drained, resumed]
    default: drained
notes:
  - O(name) is required, here or in C(farfleet_scheduler).
  - A percentage in O(max_unavailable) is taken of the play's hosts. With O(drain_command), the module cannot count
    the drained nodes, so limit them with the play's C(serial).
  - On Kubernetes, V(resumed) uncordons the node only once it offers its GPUs. Reading them needs C(become).
attributes:
  check_mode:
    description: Shows the steps that a real run would take, and changes nothing.
    support: full
  diff_mode:
    description: Shows the cordon, the pods or jobs, and the paused components.
    support: full
  idempotent:
    description: A second run changes nothing.
    support: partial
    details: O(drain_command) runs, and counts as a change, each time.
extends_documentation_fragment: [farfleet.node.options.scheduler, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Drain the node
  farfleet.node.drain:
    name: kubernetes
    max_unavailable: 2

- name: Put it back in service
  farfleet.node.drain:
    name: kubernetes
    state: resumed

- name: Drain a Nomad client
  farfleet.node.drain:
    name: nomad
    drain_command: [nomad, node, drain, -self, -enable, -no-deadline, -yes]
    resume_command: [nomad, node, drain, -self, -disable, -yes]
"""

RETURN = r"""
drained:
  description: Whether farfleet now holds the node out of service.
  type: bool
  returned: success
unverified:
  description: Why farfleet could not confirm that pods can get the node's GPUs.
  type: list
  elements: str
  returned: when there is such a reason
steps:
  description: The steps taken, or in check mode to be taken.
  type: list
  elements: dict
  returned: success
"""
