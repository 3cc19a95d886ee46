#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: mlu_plugin
short_description: Run Cambricon's device plugin in a declared mode
description:
  - Makes the pool's DaemonSet, or takes an existing one over and changes only what the mode needs. It waits for the
    rollout, and rolls back if that fails.
  - Runs on the controller, for each host of a pool or once on localhost. With O(render_to) it contacts no cluster.
  - Switching a node's mode under pods that hold MLUs needs V(restart) in O(allow).
  - It has run against a real API server and DaemonSet controller. The plugin's and HAMi's behaviour is read from
    their source.
requirements:
  - The urllib3 Python package and a kubeconfig, on the controller
seealso:
  - module: farfleet.node.mlu_cards
extends_documentation_fragment: [farfleet.node.options.mlu, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Share the cards through HAMi
  farfleet.node.mlu_plugin:
    mode: dynamic-smlu
    plugin_version: 2.0.23
    scheduler: {name: hami, version: 2.7.0}

- name: Write a second pool's manifests for Argo CD
  farfleet.node.mlu_plugin:
    pool: training
    mode: topology-aware
    plugin_version: 2.0.23
    image: registry.example.com/cambricon-device-plugin
    render_to: clusters/main/mlu
"""

RETURN = r"""
ready:
  description:
    - True if each node has a ready plugin pod and offers the mode's resources. If HAMi is declared, a HAMi scheduler
      pod must be ready too. Always false with O(render_to).
  type: bool
  returned: success
unverified:
  description: What keeps pods from using the mode, although the plugin is configured for it.
  type: list
  elements: str
  returned: when there is such a reason
daemonset:
  description: The pool's DaemonSet.
  type: str
  returned: success
  sample: kube-system/cambricon-device-plugin-daemonset
pool:
  description: The pool's name.
  type: str
  returned: success
nodes:
  description: The Cambricon resources that each of the task's Nodes offers.
  type: dict
  returned: without O(render_to)
path:
  description: The file with the manifests.
  type: str
  returned: with O(render_to)
hami_values:
  description: The Helm values that make HAMi match the plugin. Empty without HAMi.
  type: dict
  returned: when O(state=present)
sample_pod:
  description: A Pod that gets a card, or a share of one.
  type: dict
  returned: when O(state=present)
memory_unit_mib:
  description: The MiB in one unit of vmemory, 0 if it is a percentage, and null outside V(dynamic-smlu).
  type: int
  returned: when O(state=present)
running_mode:
  description: The mode that the host's node is left in, or null if it runs no plugin.
  type: str
  returned: on failure, if the API can be reached
matching_cards:
  description: The options with which M(farfleet.node.mlu_cards) sets the cards for RV(running_mode).
  type: dict
  returned: with RV(running_mode)
steps:
  description: The changes that were made or, in check mode, would be.
  type: list
  elements: dict
  returned: success
"""
