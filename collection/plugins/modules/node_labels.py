DOCUMENTATION = r"""
module: node_labels
short_description: Keep labels and taints on a Kubernetes Node
description:
  - Publishes declared labels and taints, and labels under C(farfleet.node/) that are read from the node.
  - The options are the whole set. What farfleet set earlier and is no longer declared is removed, and a value that
    it replaced is put back. Nobody else's labels or taints are removed, and no Node is ever created.
  - The API is called from the controller. Without it, the labels go to a file for Node Feature Discovery.
extends_documentation_fragment: farfleet.node.converge
options:
  state:
    description: V(absent) removes what farfleet set and puts back the values that it replaced.
    type: str
    choices: [present, absent]
    default: present
  labels:
    description: Labels by key. Quote values that YAML would read as something else, such as V("on") and V("8").
    type: dict
    default: {}
  taints:
    description:
      - Taints, which only the API can set.
      - Adding a NoExecute taint that would evict pods needs V(drain) in O(allow).
    type: list
    elements: dict
    default: []
    suboptions:
      key:
        description: Written like a label's key.
        type: str
        required: true
      value:
        description: Written like a label's value.
        type: str
        default: ""
      effect:
        description: What happens to pods that do not tolerate it.
        type: str
        choices: [NoSchedule, PreferNoSchedule, NoExecute]
        required: true
  derive:
    description: Also publish what is read from the node, namely MIG devices, MLUs, the runtime and CPU partitions.
    type: bool
    default: true
  via:
    description:
      - V(feature_file) writes C(/etc/kubernetes/node-feature-discovery/features.d/farfleet) on the node.
      - V(auto) means V(api) where C(farfleet_scheduler) is Kubernetes or O(kubeconfig) or O(context) is given, or
        where there is no scheduler and the controller has E(KUBECONFIG) or C(~/.kube/config). Otherwise it means
        V(feature_file).
      - An API that fails is an error, never a reason to write the file.
    type: str
    choices: [auto, api, feature_file]
    default: auto
  node_name:
    description: The Node's name. By default that of C(farfleet_scheduler), then the host's name in the inventory.
    type: str
  kubeconfig:
    description:
      - A file on the controller. By default that of C(farfleet_scheduler), then E(KUBECONFIG) or C(~/.kube/config).
    type: str
  context:
    description: A context in the kubeconfig. By default that of C(farfleet_scheduler), then the current one.
    type: str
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
