"""The options that mlu_cards and mlu_plugin share."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  state:
    description: C(absent) removes what farfleet made and puts back what it replaced.
    type: str
    choices: [present, absent]
    default: present
  mode:
    description: >-
      The device plugin's mode. Plugins from 2.0.11 have default, dynamic-smlu, env-share, mim and topology-aware.
      The others belong to older plugins.
    type: str
    choices: [default, dynamic-smlu, env-share, mim, topology-aware, sriov, mlu-share, smlu, dynamic-mim]
  plugin_version:
    description: >-
      The device plugin's version, which decides the modes and flags that there are. Required, except
      by C(mlu_cards) and with C(state: absent).
    type: str
  scheduler:
    description: >-
      The scheduler extender that assigns shares of cards. Required for dynamic-smlu. farfleet checks
      it against the plugin, and does not install it.
    type: dict
    suboptions:
      name:
        description: C(other) is an extender of your own or the vendor's, which is not checked.
        type: str
        choices: [hami, other]
        required: true
      version:
        description: HAMi's version.
        type: str
  memory_unit_mib:
    description: >-
      dynamic-smlu only: the MiB in one unit of vmemory, or 0 to make it a percentage of the card. By
      default 256, or 0 for HAMi before 2.3.11.
    type: int
  virtualization_num:
    description: >-
      env-share and sriov only: the shares that each card is offered as. By default, the DaemonSet's own
      value, or 1.
    type: int
  mlulink_policy:
    description: >-
      topology-aware only: how strictly a pod's cards must be linked. By default, the DaemonSet's own
      value, or best-effort.
    type: str
    choices: [best-effort, restricted, guaranteed]
  device_type:
    description: >-
      Name the resources after this card family, as in cambricon.com/mlu370. Unset, dynamic-smlu uses
      cambricon.com/mlu, which HAMi expects, and other modes keep the DaemonSet's choice.
    type: str
  image:
    description: >-
      The plugin's image; without a tag, C(plugin_version) gives one. By default a DaemonSet keeps its
      own, and a new one gets cambricon-device-plugin, which names no registry.
    type: str
  pool:
    description: >-
      Nodes that share one DaemonSet. By default C(default); where the hosts without a pool differ in
      mode, each mode is a pool.
    type: str
  daemonset:
    description: >-
      The DaemonSet to make or take over. By default cambricon-device-plugin-daemonset for the pool C(default),
      and cambricon-device-plugin-POOL for another.
    type: str
  namespace:
    description: The DaemonSet's namespace.
    type: str
    default: kube-system
  nodes:
    description: >-
      The Kubernetes Nodes to put in the pool. By default, the host's own. On localhost, those in the
      pool already and, for the pool C(default), those in no pool that have C(mlu=on) or offer MLUs.
    type: list
    elements: str
  render_to:
    description: >-
      Write the manifests to this folder on the controller, for Argo CD or Flux, and contact no cluster.
    type: str
  rollout_timeout:
    description: Seconds that a rollout may go without progress before it is rolled back.
    type: float
    default: 300
  kubeconfig:
    description: >-
      A file on the controller. By default that of C(farfleet_scheduler), then $KUBECONFIG or ~/.kube/config.
    type: str
  context:
    description: A context in the kubeconfig. By default that of C(farfleet_scheduler), then the current
      one.
    type: str
"""
