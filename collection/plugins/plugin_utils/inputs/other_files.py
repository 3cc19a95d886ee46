"""Names a file that was given in place of another kind."""

import re
from itertools import islice
from typing import Any

MANIFEST_FORM = "A manifest starts with `version: 1`, and then lists `tasks:` or `services:`."
TABLE = (
    "this is a table of separated values (CSV), which farfleet does not read",
    "Write each row as a task of a manifest, such as {name: a, seconds: {1g: 20, 7g: 8}}.",
)
_BY_KEY = {
    "makespan": "a plan",
    "mig-configs": "a mig-parted file",
    "apiVersion": "a Kubernetes object",
    "all": "an inventory",
    "farfleet_reconcile": "a file of inventory variables",
}
_STARTS_AS_YAML = re.compile(r"---|[\[{]|- |[\"']?[\w.-]+[\"']?:(\s|$)")
_LINES_SEEN = 20


def is_task_list(text: str) -> bool:
    """Whether most lines are `name directory script`, as in the FAR authors' files."""
    lines = _first_lines(text)
    fitting = [line for line in lines if re.fullmatch(r"\S+\s+[^\s=#;][^\s=]*\s+[^\s=]+", line)]
    return 2 * len(fitting) > len(lines) and not _STARTS_AS_YAML.match(lines[0]) and not is_table(text)


def is_table(text: str) -> bool:
    """Whether it is a spreadsheet's export, perhaps under a title. A host's name has no comma or semicolon."""
    lines = _first_lines(text)
    rows = [line for line in lines if re.match(r"[^=#]*?[^\s=][,;]|([^\t=#]*\t){3}|[^=#]*\t[0-9.]+$", line)]
    is_other = any(map(_STARTS_AS_YAML.match, lines))
    return 2 * len(rows) > len(lines) and not is_other


def not_a_manifest(text: str, data: Any = None) -> tuple[str, str] | None:
    """Return a cause and a remedy, if the file is known for something else."""
    if isinstance(data, dict):
        named = next((kind for key, kind in _BY_KEY.items() if key in data), None)
        is_other = named and not data.keys() & {"tasks", "services"}
        return (f"this is {named}, not a manifest", MANIFEST_FORM) if is_other else None
    if text.startswith("$ANSIBLE_VAULT"):
        return (
            "this file is encrypted, and farfleet does not decrypt a manifest file",
            "Write the manifest in an inventory variable instead.",
        )
    if is_table(text):
        return TABLE
    if is_task_list(text):
        return (
            "this is a FAR task file, with lines of `name directory script`, and not a manifest",
            "`farfleet run` takes it as it is, and `farfleet profile GPU FILE --out FILE.yml` makes a manifest of it.",
        )
    return None


def _first_lines(text: str) -> list[str]:
    lines = (found[0].strip()[:1000] for found in re.finditer(r"[^\r\n]+", text))
    return list(islice((line for line in lines if line and not line.startswith(("#", ";"))), _LINES_SEEN))
