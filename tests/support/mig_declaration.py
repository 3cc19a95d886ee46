"""Takes `farfleet_mig` through the controller's side, with no Ansible."""

from pathlib import Path

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns import CONCERNS, Context
from ansible_collections.farfleet.node.plugins.plugin_utils.documents import Document


def context(gpus=None, **variables):
    return Context("gpu-01", variables.get, Path, Document(None, "farfleet_mig").locate, gpus)


def faults(declaration, **surroundings):
    return [str(fault) for fault in CONCERNS["mig"].faults(declaration, context(**surroundings))]


def node_options(declaration, **surroundings):
    return CONCERNS["mig"].node_options(declaration, context(**surroundings))
