"""Tells what a file is from what is in it."""

import os
import re
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import (
    ManifestLoader,
    VariablesLoader,
    parse_documents,
    read_text,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.other_files import is_table, is_task_list

DATA_SUFFIXES = (".yml", ".yaml", ".json")
STARTS_AS_YAML = re.compile(r"(?:[ \t]*+(?:#.*+)?\r?\n)*+(?:---|[\w.-]+:\s)")
SECTION = re.compile(r"^[ \t]*\[[^\s\],]+\]", re.MULTILINE)
STARTS_WITH_HOST = re.compile(r"(?:\s*+[#;].*+)*+\s*+(?:[\w.:%@/\[\]-]++(?!\S)|$)")
PROGRAM_SUFFIXES = (".py", ".sh", ".md", ".log")
GROUP_KEYS = {"hosts", "children", "vars"}


class Kind(Enum):
    """For the last three kinds, which cannot be checked, the value is the reason that the user is given."""

    INVENTORY = "an inventory in YAML"
    TEXT_INVENTORY = "an inventory in INI or TOML"
    VARIABLES = "variables"
    MANIFEST = "a task manifest"
    TASK_LIST = "a FAR task file"
    TABLE = "a table of separated values"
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
        documents = [each.data for each in parse_documents(text, path, VariablesLoader) if each.data is not None]
    except InvalidInput:
        if not must_be_data:
            return _kind_of_text(path, text)
        # A manifest is not read by Ansible's rules, which refuse a bare `=`, for example.
        with suppress(InvalidInput):
            if _kind_of_documents([each.data for each in parse_documents(text, path, ManifestLoader)]) is Kind.MANIFEST:
                return Kind.MANIFEST
        raise
    if documents and not must_be_data and not any(isinstance(data, dict) for data in documents):
        return _kind_of_text(path, text)
    return _kind_of_documents(documents)


def _kind_of_text(path: Path, text: str) -> Kind:
    """Ansible would take each line of almost any text for a host."""
    if SECTION.search(text) and path.suffix.lower() not in PROGRAM_SUFFIXES:
        return Kind.TEXT_INVENTORY
    if is_table(text) or path.suffix.lower() in (".csv", ".tsv"):
        return Kind.TABLE
    if is_task_list(text):
        return Kind.TASK_LIST
    is_hosts = STARTS_WITH_HOST.match(text) and path.suffix.lower() not in PROGRAM_SUFFIXES
    return Kind.TEXT_INVENTORY if is_hosts else Kind.OTHER


def _kind_of_documents(documents: list[Any]) -> Kind:
    if not documents:
        return Kind.EMPTY
    if any(isinstance(data, dict) and {"apiVersion", "kind"} <= data.keys() for data in documents):
        return Kind.KUBERNETES
    if isinstance(documents[0], dict):
        return _kind_of_mapping(documents[0])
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
    if "tasks" in data or isinstance(data.get("services"), list):
        return Kind.MANIFEST
    return Kind.DYNAMIC_INVENTORY if "plugin" in data else Kind.OTHER
