#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: node_labels
short_description: Keep labels and taints on a Kubernetes Node
description:
  - Publishes declared labels and taints, and labels under C(farfleet.node/) that are read from the node.
  - The options are the whole set. What farfleet set earlier and is no longer declared is removed, and a value that
    it replaced is put back. Nobody else's labels or taints are removed, and no Node is ever created.
  - The API is called from the controller. Without it, the labels go to a file for Node Feature Discovery.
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
