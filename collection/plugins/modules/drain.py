DOCUMENTATION = r"""
module: drain
short_description: Take a node out of its scheduler's service, or put it back
description:
  - The drain that C(farfleet.node.site) uses, for your own playbooks. Options that are not given come from the
    host's C(farfleet_scheduler).
  - On Kubernetes it cordons the node, evicts its pods within their disruption budgets, and pauses the GPU Operator's
    components. On Slurm it drains the node and waits for its jobs. Otherwise it runs O(drain_command).
  - A drain that cannot finish is undone. Resuming never lifts a cordon or drain that someone else set.
  - C(farfleet.node.site) leaves a node that this module drained out of service.
options:
  declaration:
    description: These options as one mapping. Options given beside it take precedence.
    type: dict
  state:
    description: V(resumed) restarts what lists the node's devices, waits until it is healthy, and ends the drain.
    type: str
    choices: [drained, resumed]
    default: drained
  name:
    description: The scheduler. Required, here or in C(farfleet_scheduler).
    type: str
    choices: [kubernetes, slurm, nomad, mesos, other]
  node_name:
    description: The scheduler's name for this node. By default, its name in the inventory.
    type: str
  max_unavailable:
    description:
      - The node is drained only while fewer than so many of its cluster's nodes are drained by farfleet.
      - A percentage, such as V(25%), is of the play's hosts, rounded down and at least 1.
      - With O(drain_command) there is nothing to count, so use the play's C(serial).
    type: raw
    default: 1
  drain_timeout:
    description: Seconds for the node's work to leave.
    type: float
    default: 600
  resume_timeout:
    description: Seconds for the scheduler to see the node as healthy. After that the node stays drained.
    type: float
    default: 300
  drain_command:
    description: A program and its arguments, run on the node, that returns once the node's work has left.
    type: list
    elements: str
  resume_command:
    description: A program and its arguments, run on the node, that undoes O(drain_command).
    type: list
    elements: str
  mig_strategy:
    description: Not used here; accepted so that C(farfleet_scheduler) can be passed whole.
    type: str
    choices: [none, single, mixed]
  kubeconfig:
    description: A file on the controller. By default, E(KUBECONFIG) or C(~/.kube/config).
    type: str
  context:
    description: A context in the kubeconfig. By default, its current one.
    type: str
  restart_pods:
    description: Label selectors of DaemonSet pods to restart on resuming, besides the GPU Operator's.
    type: list
    elements: str
    default: ["name=nvidia-device-plugin-ds", "app.kubernetes.io/name in (nvidia-device-plugin,gpu-feature-discovery)"]
  evict_unmanaged:
    description: Also evict pods that no controller would make again. Otherwise a node that runs one is refused.
    type: bool
    default: false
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
author:
  - The farfleet maintainers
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
steps:
  description: The steps taken, or in check mode to be taken.
  type: list
  elements: dict
  returned: success
"""
