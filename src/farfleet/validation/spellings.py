"""Warns where Ansible reads a number in an inline manifest otherwise than a manifest's own file would."""

import re
from collections.abc import Iterator
from typing import Any

from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Place

from .findings import Findings
from .hosts import CheckedHost

VARIABLE = "farfleet_reconcile"
# Their numbers become text.
WORD_KEYS = {"command", "env", "matrix"}
# YAML 1.1 reads `010` as 8, and `1:30` as 90.
OTHER_BASE = re.compile(r"0[0-9]+|[0-9]+:[0-9.]+")


def check_inline_manifest(host: CheckedHost, findings: Findings) -> None:
    for place, number in _numbers(host.variable(VARIABLE)["workload"], ("workload",)):
        origin = host.variables.origin(VARIABLE, place)
        written = origin.document.spelling(origin.place) if origin else None
        # Anything that does not start as a number does is a template.
        if written is None or written == str(number) or not re.match(r"[-+.0-9]", written):
            continue
        if WORD_KEYS.intersection(place) or OTHER_BASE.fullmatch(written):
            cause = (
                "Ansible changes how this number is written"
                if "env" in place
                else f"Ansible reads {written} as {number}"
            )
            remedy = "Put it in quotes." if WORD_KEYS.intersection(place) else "Write it plainly, or as in 1h30m."
            findings.warning(cause, remedy, host.locate("reconcile", *place), host.name)


def _numbers(data: Any, place: Place) -> Iterator[tuple[Place, float]]:
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _numbers(item, (*place, key))
    elif isinstance(data, int | float):
        yield place, data
