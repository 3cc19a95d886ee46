"""Checks a concern's declaration, and prepares it for the node.

Each concern's folder has a declaration.py. Its faults(options, context) yields what is wrong beyond the schema, with no
GPU or network. Its node_options(options, context), if it has one, returns what the node is sent instead.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ...module_utils.core.errors import FarfleetError
from ..inputs import schemas
from ..inputs.context import POLICY_OPTIONS, Context


def faults_in(concern: str, options: Any, context: Context) -> list[FarfleetError]:
    found = schemas.faults(concern, options, context.locate)
    if found:
        return found
    try:
        found += rules_of(concern).faults(options, context)
    except FarfleetError as error:
        found.append(error)
    return found


def options_for_node(concern: str, options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    schemas.require_none(faults_in(concern, options, context))
    own = {key: value for key, value in options.items() if key not in POLICY_OPTIONS}
    rules = rules_of(concern)
    return dict(rules.node_options(own, context)) if hasattr(rules, "node_options") else own


def rules_of(concern: str) -> Any:
    return import_module(f".{concern}.declaration", __package__)
