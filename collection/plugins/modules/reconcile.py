#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: reconcile
short_description: Plan MIG layouts for a task manifest and converge to them
description:
  - Plans once for the whole O(pool), places each task once, and applies the layouts planned for this host's GPUs.
  - It keeps the stored plan for as long as the tasks, the settings and the GPUs stay the same.
  - It reads all of the pool's hosts in the play when the first reaches the task, regardless of C(serial) and C(forks).
  - A host that cannot be read keeps its tasks. If a new plan is needed, and the O(plan) file does not say which tasks
    that host has, the module fails before any change.
options:
  share:
    description: This host's share of a plan that C(farfleet.node.site) has made already. Not for other playbooks.
    type: dict
notes:
  - In place of C(async), use O(mode=run) with O(wait=false), and follow the tasks with M(farfleet.node.batch).
extends_documentation_fragment: [farfleet.node.options.reconcile, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Lay out the pool's GPUs for the nightly batch
  farfleet.node.reconcile:
    workload: workloads/nightly.yml
    pool: batch_nodes
    plan: plans/nightly.json
  register: nightly

- name: Lay out one GPU for two tasks
  farfleet.node.reconcile:
    devices: [0]
    workload:
      version: 1
      tasks:
        - {name: embed, seconds: {1g: 300, 3g: 140, 7g: 90}}
        - {name: train, seconds: {3g: 410, 7g: 190}}

- name: Start the nightly batch, and do not wait for it
  farfleet.node.reconcile:
    workload: workloads/nightly.yml
    pool: batch_nodes
    mode: run
    wait: false

- name: Give the GPUs back
  farfleet.node.reconcile:
    name: nightly
    state: absent
"""

RETURN = r"""
tasks:
  description: The tasks that are placed on this host.
  returned: when O(state=present)
  type: list
  elements: dict
  contains:
    name: {description: The task's name., type: str}
    host: {description: This host's name in the inventory., type: str}
    gpu: {description: The GPU's index., type: int}
    gpu_uuid: {description: The GPU's UUID., type: str}
    placement: {description: "The instance, such as C(3g.40gb@4); null on a whole card.", type: str}
    uuid:
      description: The MIG UUID, or a whole card's, for C(CUDA_VISIBLE_DEVICES). Null in check mode until it exists.
      type: str
    start: {description: "When it starts in the plan, in seconds. Tasks on one instance run in turn.", type: float}
    end: {description: When it ends in the plan. Null like C(start) if it began under an older plan., type: float}
    status:
      description: C(queued), C(running), C(done), C(failed) or C(cancelled). This and the later keys need O(mode=run).
      type: str
    actual_start: {description: When its last attempt started., type: float}
    actual_end: {description: When its last attempt ended., type: float}
    attempts: {description: How often it has been started., type: int}
    exit_code: {description: "Its last attempt's exit status; negative for a signal.", type: int}
    reason: {description: Why its last attempt did not succeed., type: str}
    cpus: {description: "The CPUs that it had to itself, such as C(4-7).", type: str}
    log: {description: The path of its log on the node., type: str}
replicas:
  description: The replicas of services that are placed on this host.
  returned: when O(state=present)
  type: list
  elements: dict
  contains:
    service: {description: The service's name., type: str}
    host: {description: This host's name in the inventory., type: str}
    gpu: {description: The GPU's index., type: int}
    gpu_uuid: {description: The GPU's UUID., type: str}
    placement: {description: "The instance, such as C(3g.40gb@4); null on a whole card.", type: str}
    uuid: {description: "The MIG UUID, or a whole card's. Null in check mode until it exists.", type: str}
services:
  description: Figures about the layout of the pool's services, from when the plan was made.
  returned: when the manifest has services
  type: dict
  contains:
    gpus: {description: "How many GPUs hold a replica, or were already busy.", type: int}
    lower_bound: {description: A proved minimum for C(gpus) that leaves the same work running., type: int}
    would_free: {description: How many GPUs O(prefer=fewest_gpus) would free., type: int}
    destroyed: {description: How many instances were destroyed to make room for replicas., type: int}
    destroyed_bound: {description: A proved minimum for C(destroyed)., type: int}
    disrupted: {description: "The hosts that lose an instance or, under a scheduler, switch a mode.", type: list}
    drained: {description: The disrupted hosts whose work must end first., type: list}
batch:
  description: This host's batch as M(farfleet.node.batch) describes it, without its tasks.
  returned: when O(mode=run)
  type: dict
makespan:
  description: When the pool's last task ends, in seconds.
  returned: when O(state=present)
  type: float
makespans:
  description: The makespan of each kind of plan, in seconds. Null if there is no such plan.
  returned: when O(state=present)
  type: dict
  contains:
    timed: {description: With repartitioning as tasks finish., type: float}
    far: {description: With the published FAR algorithm alone., type: float}
    static: {description: With one layout for each GPU., type: float}
    unpartitioned: {description: On whole GPUs., type: float}
lower_bound:
  description: A proved minimum for the makespan of any plan in this O(mode).
  returned: when O(state=present)
  type: float
guessed:
  description: True if some tasks' times were guessed. The makespans are then guesses too.
  returned: when the plan rests on guesses
  type: bool
plan_hash:
  description: The hash of the plan's inputs.
  returned: when O(state=present)
  type: str
workload:
  description: The name under which the workload owns GPUs.
  returned: when O(state=present)
  type: str
gpus:
  description: All of the node's GPUs, as M(farfleet.node.node_info) describes them.
  returned: when O(state=present)
  type: list
  elements: dict
steps:
  description: The changes that were made, or in check mode would be, as for M(farfleet.node.mig).
  returned: success
  type: list
  elements: dict
persistent:
  description: Whether the layouts are restored at boot.
  returned: success
  type: bool
"""
