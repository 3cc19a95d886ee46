"""`farfleet_mlu`: how a node's Cambricon cards are offered to Kubernetes."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.concerns.mlu.model import DYNAMIC_SMLU
from ....module_utils.core.errors import FarfleetError
from ...inputs.context import Context
from ...kubernetes.kubeconfig import kubeconfig_faults
from . import compatibility
from .options import MluOptions

MODE_KEYS = {
    "memory_unit_mib": (DYNAMIC_SMLU,),
    "virtualization_num": ("env-share", "sriov"),
    "mlulink_policy": ("topology-aware",),
}


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    yield from kubeconfig_faults(options, context)
    declared = MluOptions.parse(options)
    if not declared.present:
        return
    if not declared.plugin_version:
        yield context.fault("'plugin_version' is missing", "Add the device plugin's version, such as 2.0.23.")
        return
    yield from compatibility.faults(declared, context.locate)


def warnings(options: Mapping[str, Any]) -> Iterator[str]:
    """The options must have no faults."""
    declared = MluOptions.parse(options)
    yield from compatibility.warnings(declared)
    # Not a fault, so that changing the mode alone is always enough.
    for key, modes in MODE_KEYS.items():
        if key in options and declared.present and declared.mode not in modes:
            yield f"`{key}` has no effect in mode {declared.mode}; it is for {' and '.join(modes)}."


def cards_matching(running_mode: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with which `mlu_cards` sets the cards for the plugin that runs, or puts them back."""
    wanted = {"state": "present", "mode": running_mode} if running_mode else {"state": "absent"}
    return {**wanted, "allow": options.get("allow", [])}


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    own = {key: options[key] for key in ("state", "mode", "pool", "device_type") if key in options}
    return {**own, "memory_unit_mib": MluOptions.parse(options).memory_unit_mib}
