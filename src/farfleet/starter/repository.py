"""Writes a new repository's files into a draft folder, then copies the draft into place without overwriting."""

import json
import os
import re
import shutil
from importlib.metadata import PackageNotFoundError, distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.pull.declaration import CREDENTIALS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.variables import ON_FAULT, UNDER_REPAIR
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import some

TEMPLATE = Path(__file__).with_name("template")
WORKFLOW = ".github/workflows/validate.yml"
UNNAMED_SOURCE = "${{ vars.FARFLEET_SOURCE }}"
SCHEMAS = ".schemas"
EDITOR_SETTINGS = {
    "yaml.schemas": {
        f"./{SCHEMAS}/variables.json": ["inventory/group_vars/**", "inventory/host_vars/**"],
        f"./{SCHEMAS}/workload.json": ["workloads/**"],
    },
    "yaml.customTags": ["!vault scalar", "!unsafe scalar", "!unsafe mapping", "!unsafe sequence"],
}
NAMED_AT_MOST = 5


def installed_source() -> str | None:
    """Return the requirement for this very commit, if pip got this copy from a Git server."""
    try:
        origin = json.loads(distribution("farfleet").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        return None
    version_control = origin.get("vcs_info", {})
    if version_control.get("vcs") != "git" or origin["url"].startswith("file:") or CREDENTIALS.search(origin["url"]):
        return None
    folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"git+{origin['url']}@{version_control['commit_id']}{folder}"


def write_common(draft: Path, source: str | None) -> None:
    copy_template("common", draft)
    workflow = (TEMPLATE / "workflow.yml").read_text()
    write(draft / WORKFLOW, workflow if source is None else workflow.replace(UNNAMED_SOURCE, _quoted(source)))
    for schema in files("ansible_collections.farfleet.node").joinpath("schemas").iterdir():
        write(draft / SCHEMAS / schema.name, schema.read_text("utf-8"))
    _write_json(draft / SCHEMAS / "variables.json", _variables_schema())
    _write_json(draft / ".vscode/settings.json", EDITOR_SETTINGS)


def copy_template(name: str, draft: Path) -> None:
    for path in _files_in(TEMPLATE / name):
        write(draft / path, (TEMPLATE / name / path).read_text())


def require_free(draft: Path, folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InvalidInput("this is not a folder", where=str(folder), remedy="Name a new one.")
    paths = _files_in(draft)
    parents = {parent for path in paths for parent in path.parents}
    taken = [path for path in paths if os.path.lexists(folder / path)]
    taken += sorted(parent for parent in parents if os.path.lexists(folder / parent) and not (folder / parent).is_dir())
    if taken:
        remedy = "Name a new folder, or move those aside. Nothing was written."
        names = some(list(map(str, taken)), NAMED_AT_MOST)
        raise InvalidInput(f"it already has {names}", where=str(folder), remedy=remedy)


def publish(draft: Path, folder: Path) -> None:
    require_free(draft, folder)
    for path in _files_in(draft):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("xb") as file:
            shutil.copymode(draft / path, folder / path)
            file.write((draft / path).read_bytes())


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _write_json(path: Path, data: Any) -> None:
    write(path, json.dumps(data, indent=2) + "\n")


def _variables_schema() -> dict[str, Any]:
    properties = {f"farfleet_{name}": {"$ref": f"{name}.json"} for name in (*CONCERNS, "hardware")}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A file of inventory variables",
        "properties": {
            **properties,
            "farfleet_allow": {"$ref": "policy.json#/properties/allow"},
            ON_FAULT: {"enum": ["stop", "skip"]},
            UNDER_REPAIR: {"type": ["boolean", "string", "null"]},
        },
    }


def _quoted(source: str) -> str:
    if CREDENTIALS.search(source):
        remedy = "Leave it out: the file is committed. Give the CI job its access in another way."
        raise InvalidInput("this URL has a user name, password or token in it", where="--source", remedy=remedy)
    if "${{" in source or not source.isprintable() or not source.strip():
        raise InvalidInput(
            f"{source!r:.80} is not a URL or a path",
            where="--source",
            remedy="Give a Git URL, or a wheel's URL or path.",
        )
    if re.fullmatch(r"(?i)\s*farfleet\s*([<>=!~].*)?", source):
        remedy = "Give a Git URL, or a wheel's URL or path."
        raise InvalidInput(
            "farfleet is on no package index, so a package of that name there may be anyone's",
            where="--source",
            remedy=remedy,
        )
    return json.dumps(source, ensure_ascii=False)


def _files_in(folder: Path) -> list[Path]:
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
