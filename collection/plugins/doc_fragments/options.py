"""The modules' options, read from their schemas. A module extends `farfleet.node.options.SCHEMA`.

Galaxy and ansible-test load this file without the collection's requirements, so it must not need them.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..plugin_utils.inputs.schemas import load, resolved

TYPES = {"object": "dict", "array": "list", "string": "str", "integer": "int", "number": "float", "boolean": "bool"}


def _type(rule: Mapping[str, Any]) -> str:
    """Ansible calls a value that may have several types `raw`."""
    return "str" if "enum" in rule else TYPES.get(str(rule.get("type")), "raw")


def _option(rule: Mapping[str, Any], schema: str) -> dict[str, Any]:
    rule, schema = resolved(rule, schema)
    option: dict[str, Any] = {"description": re.sub(r"`([^`]*)`", r"C(\1)", rule["description"]), "type": _type(rule)}
    if "default" in rule:
        option["default"] = rule["default"]
    if option["type"] == "list":
        # A list's choices and suboptions are those of its items.
        rule, schema = resolved(rule["items"], schema)
        option["elements"] = _type(rule)
    if "enum" in rule:
        option["choices"] = rule["enum"]
    if "properties" in rule:
        option["suboptions"] = {
            name: _option(inner, schema) | {"required": name in rule.get("required", ())}
            for name, inner in rule["properties"].items()
        }
    return option


class ModuleDocFragment:
    def __getattr__(self, name: str) -> str:
        """Ansible asks for the fragment `farfleet.node.options.mig` as the attribute MIG."""
        schema = name.lower()
        try:
            whole = load(schema)
        except FileNotFoundError:
            raise AttributeError(name) from None
        # None is marked as required, since it may come from `declaration`. Its description says when it is.
        options = {option: _option(rule, schema) for option, rule in whole["properties"].items()}
        if whole["title"].startswith("farfleet_"):
            description = f"These options as one mapping, such as C({whole['title']}). Other options override it."
            options["declaration"] = {"description": description, "type": "dict"}
        return json.dumps({"options": options})
