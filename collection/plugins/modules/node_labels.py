#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: node_labels
short_description: Keep labels and taints on a Kubernetes Node
description:
  - Publishes declared labels and taints, and labels under C(farfleet.node/) that are read from the node.
  - Give all of the node's labels and taints in one task. The module removes any that it set earlier and that you no
    longer list, and puts back a value that it replaced. It never removes anyone else's, and never creates a Node.
  - It calls the Kubernetes API from the controller, or writes a file for Node Feature Discovery. See O(via).
extends_documentation_fragment: [farfleet.node.options.labels, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Reserve the node for inference
  farfleet.node.node_labels:
    via: api
    labels:
      example.com/pool: inference
    taints:
      - {key: example.com/pool, value: inference, effect: NoSchedule}

- name: Leave the labels for Node Feature Discovery
  farfleet.node.node_labels:
    via: feature_file
    labels:
      example.com/rack: "12"

- name: Take back all that farfleet set
  farfleet.node.node_labels:
    state: absent
"""

RETURN = r"""
via:
  description: Where the labels went, V(api) or V(feature_file).
  type: str
  returned: success
labels:
  description: The declared and the derived labels.
  type: dict
  returned: success
  sample: {example.com/pool: inference, farfleet.node/mig-1g.10gb: "7", farfleet.node/mig.gpus: "1"}
taints:
  description: The taints that are in effect, each with C(key), C(value) and C(effect).
  type: list
  elements: dict
  returned: success
steps:
  description: The steps taken, or in check mode to be taken.
  type: list
  elements: dict
  returned: success
"""
