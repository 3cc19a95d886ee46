"""The modules' options, read from their schemas. A module extends `farfleet.node.options.SCHEMA`.

Galaxy and ansible-test load this file without the collection's requirements, so it uses only the standard library.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

SCHEMAS = Path(__file__).parents[2] / "schemas"
TYPES = {"object": "dict", "array": "list", "string": "str", "integer": "int", "number": "float", "boolean": "bool"}


def resolved(rule: dict[str, Any], schema: str) -> tuple[dict[str, Any], str]:
    """Follow a rule's `$ref`. Return the whole rule, and the schema against which its inner references resolve."""
    if "$ref" not in rule:
        return rule, schema
    file, _hash, pointer = rule["$ref"].partition("#")
    schema = file.removesuffix(".json") or schema
    target = json.loads((SCHEMAS / f"{schema}.json").read_text("utf-8"))
    for key in pointer.split("/")[1:]:
        target = target[key]
    target, schema = resolved(target, schema)
    return target | {key: value for key, value in rule.items() if key != "$ref"}, schema


def _type(rule: dict[str, Any]) -> str:
    """Ansible calls a value that may have several types `raw`."""
    return "str" if "enum" in rule else TYPES.get(str(rule.get("type")), "raw")


def _option(rule: dict[str, Any], schema: str) -> dict[str, Any]:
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
        if not (SCHEMAS / f"{schema}.json").exists():
            raise AttributeError(name)
        whole = resolved({"$ref": "#"}, schema)[0]
        # None is marked as required, since it may come from `declaration`. Its description says when it is.
        options = {option: _option(rule, schema) for option, rule in whole["properties"].items()}
        if whole["title"].startswith("farfleet_"):
            description = f"These options as one mapping, such as C({whole['title']}). Options given beside it win."
            options["declaration"] = {"description": description, "type": "dict"}
        return json.dumps({"options": options})
