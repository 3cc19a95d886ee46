"""Tells what a file is from what is in it."""

import os
import re
from enum import Enum
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import (
    VariablesLoader,
    read_documents,
    read_text,
)

DATA_SUFFIXES = (".yml", ".yaml", ".json")
STARTS_AS_YAML = re.compile(r"(?:[ \t]*+(?:#.*+)?\r?\n)*+(?:---|[\w.-]+:\s)")
GROUP_KEYS = {"hosts", "children", "vars"}


class Kind(Enum):
    """For the last three kinds, which cannot be checked, the value is the reason that the user is given."""

    INVENTORY = "an inventory in YAML"
    TEXT_INVENTORY = "an inventory in INI or TOML"
    VARIABLES = "variables"
    MANIFEST = "a task manifest"
    PLAN = "a plan"
    MIG_PARTED = "a mig-parted file"
    KUBERNETES = "Kubernetes objects"
    EMPTY = "nothing"
    OTHER = "something else"
    DYNAMIC_INVENTORY = "inventory scripts and plugins are not run"
    VAULT = "this file needs a vault password"
    PLAYBOOK = "a playbook is for ansible-lint to check"


def kind_of(path: Path) -> Kind:
    if os.access(path, os.X_OK) and path.is_file():
        with path.open("rb") as file:
            if file.read(4).startswith((b"#!", b"\x7fELF")):
                return Kind.DYNAMIC_INVENTORY
    text = read_text(path)
    if text.startswith("$ANSIBLE_VAULT"):
        return Kind.VAULT
    must_be_data = path.suffix.lower() in DATA_SUFFIXES or bool(STARTS_AS_YAML.match(text))
    try:
        documents = [each.data for each in read_documents(path, VariablesLoader) if each.data is not None]
    except InvalidInput:
        if must_be_data:
            raise
        return Kind.TEXT_INVENTORY
    return _kind_of_documents(documents, must_be_data)


def _kind_of_documents(documents: list[Any], must_be_data: bool) -> Kind:
    if not documents:
        return Kind.EMPTY
    if any(isinstance(data, dict) and {"apiVersion", "kind"} <= data.keys() for data in documents):
        return Kind.KUBERNETES
    if isinstance(documents[0], dict):
        return _kind_of_mapping(documents[0])
    if not must_be_data:
        return Kind.TEXT_INVENTORY
    plays = documents[0] if isinstance(documents[0], list) else []
    is_playbook = any(isinstance(play, dict) and ("hosts" in play or "import_playbook" in str(play)) for play in plays)
    return Kind.PLAYBOOK if is_playbook else Kind.OTHER


def _kind_of_mapping(data: dict[Any, Any]) -> Kind:
    # The order matters: another role's variable may have `hosts` too, and a group's name may start with farfleet.
    if any(concern.variable in data for concern in CONCERNS.values()):
        return Kind.VARIABLES
    if any(isinstance(group, dict) and GROUP_KEYS & group.keys() for group in data.values()) and "version" not in data:
        return Kind.INVENTORY
    if any(str(key).lower().startswith("farfleet") for key in data):
        return Kind.VARIABLES
    if "mig-configs" in data or data.get("version") == "v1":
        return Kind.MIG_PARTED
    if "makespan" in data:
        return Kind.PLAN
    if "tasks" in data:
        return Kind.MANIFEST
    return Kind.DYNAMIC_INVENTORY if "plugin" in data else Kind.OTHER
