"""One host's variables: their templates filled in, and the lines that they came from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ansible._internal._datatag._tags import Origin
from ansible.errors import AnsibleError, AnsibleUndefinedVariable, AnsibleValueOmittedError
from ansible.parsing.vault import EncryptedString
from ansible.template import is_trusted_as_template

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import MAX_DEPTH, Place, dotted
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import suggest

from ..findings import Level
from ..values import UNKNOWN, Value
from .files import Files, causes_of, first_line

PLAIN_REFERENCE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
FACT = re.compile(r"'(ansible|facter|ohai|discovered_interpreter)_\w+'")


class LookupWanted(Exception):
    pass


class _Vaulted(Exception):
    pass


@dataclass
class HostVariables:
    name: str
    raw: dict[str, Any]
    files: Files
    # False where a variable that is missing here may be defined in something that was not read.
    is_complete: bool

    def resolve(self, variable: str) -> Value:
        """Fill in the templates one by one, so that one which cannot be leaves the rest of the value known."""
        unknown: list[tuple[Place, Level, str, str]] = []
        tagged = self._fill(self.raw[variable], (), unknown, 0)
        value = Value(plain(tagged), tuple(each[0] for each in unknown), lambda at: self.locate(variable, at, tagged))
        for place, level, cause, remedy in unknown:
            where = self.locate(variable, place, tagged)
            self.files.findings.add(level, FarfleetError(cause, where=where, remedy=remedy), self.name)
        return value

    def locate(self, variable: str, place: Place = (), tagged: Any = None) -> str:
        """Describe a place by the file and line that as much of it as exists came from."""
        value = self.raw[variable] if tagged is None or not place else tagged
        origin = _origin(self.raw[variable]) or self._origin_of_name(variable)
        for part in place:
            if isinstance(value, Mapping):
                key = next((key for key in value if str(key) == str(part)), None)
                if key is None:
                    break
                origin, value = _origin(key) or _origin(value[key]) or origin, value[key]
            elif isinstance(value, list) and isinstance(part, int) and part < len(value):
                origin, value = _origin(value[part]) or origin, value[part]
        name = dotted([variable, *place])
        return f"{origin.path}:{self.files.line_of(origin, variable, place)}: {name}" if origin else name

    def _origin_of_name(self, variable: str) -> Origin | None:
        """True, false and whatever is in JSON may carry no origin."""
        value = self.raw[variable]
        for path, document in self.files.documents.items():
            if isinstance(document.data, dict) and document.data.get(variable, UNKNOWN) == value:
                return Origin(path=path)
        return next((_origin(key) for key in self.raw if key == variable), None)

    def _fill(self, value: Any, place: Place, unknown: list[tuple[Place, Level, str, str]], depth: int) -> Any:
        if isinstance(value, Mapping | list):
            filled: dict[Any, Any] = {}
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                try:
                    at = plain(key) if isinstance(value, Mapping) else len(filled)
                    filled[key] = self._fill(item, (*place, at), unknown, depth)
                except AnsibleValueOmittedError:
                    continue
            return _like(value, filled if isinstance(value, Mapping) else list(filled.values()))
        if isinstance(value, EncryptedString):
            unknown.append((place, Level.UNCHECKED, "this needs a vault password.", ""))
            return UNKNOWN
        if not (isinstance(value, str) and "{" in value and is_trusted_as_template(value)):
            return value
        reference = PLAIN_REFERENCE.fullmatch(value)
        if reference and reference[1] in self.raw and reference[1] != "hostvars" and depth < MAX_DEPTH:
            return self._fill(self.raw[reference[1]], place, unknown, depth + 1)
        self.files.templar.available_variables = self.raw
        try:
            filled = self.files.templar.template(value)
            plain(filled)  # Meets any vaulted value inside.
        except AnsibleValueOmittedError:
            if place:
                raise
            return None
        except (AnsibleError, _Vaulted) as error:
            unknown.append((place, *self._explain(error, value)))
            return UNKNOWN
        return filled

    def _explain(self, error: Exception, template: str) -> tuple[Level, str, str]:
        causes = list(causes_of(error))
        message = first_line(error)
        if any(isinstance(cause, LookupWanted) for cause in causes):
            return Level.UNCHECKED, "this needs a lookup.", ""
        if isinstance(error, _Vaulted) or re.search(r"undecryptable|VaultSecrets|vault secrets", str(error)):
            return Level.UNCHECKED, "this needs a vault password.", ""
        if not any(isinstance(cause, AnsibleUndefinedVariable) for cause in causes):
            return Level.ERROR, message, "Correct the template."
        if FACT.search(message) or "ansible_facts" in template:
            return Level.UNCHECKED, "this needs facts from the host.", ""
        if not self.is_complete:
            return Level.UNCHECKED, f"{message} in what was read.", ""
        missing = re.search(r"'(\w+)' is undefined", message)
        advice = suggest(missing[1], self.raw) if missing else ""
        return Level.ERROR, message, advice if advice.startswith("Did") else "Define it, or give it a `default`."


def plain(value: Any) -> Any:
    if isinstance(value, EncryptedString):
        raise _Vaulted
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or value is UNKNOWN or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str(value))


def _origin(value: Any) -> Origin | None:
    origin = Origin.get_tag(value)
    return origin if origin and origin.path else None


def _like(original: Any, copy: Any) -> Any:
    origin = _origin(original)
    return origin.tag(copy) if origin else copy
