"""Checks that a pool could hold its services if all of its GPUs were empty."""

from collections.abc import Sequence

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Service
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions, PoolGpu
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services.planning import plan_services

from .findings import flatten


def unserved(services: Sequence[Service], gpus: Sequence[PoolGpu], where: str) -> list[FarfleetError]:
    if not services:
        return []
    try:
        plan_services(services, gpus, PlanOptions(), where=where)
    except InvalidInput as error:
        return list(flatten([error]))
    return []
