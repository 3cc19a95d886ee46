"""Takes `farfleet_mig` through the controller's side, with no Ansible."""

from pathlib import Path

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in, options_for_node
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document


def context(gpus=None, **variables):
    return Context("gpu-01", variables.get, Path, Document(None, "farfleet_mig").locate, gpus)


def faults(declaration, **surroundings):
    return [str(fault) for fault in faults_in("mig", declaration, context(**surroundings))]


def node_options(declaration, **surroundings):
    return options_for_node("mig", declaration, context(**surroundings))
