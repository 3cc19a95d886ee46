"""One host's variables: their templates filled in, and the lines that they came from."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ansible.errors import AnsibleError, AnsibleUndefinedVariable

from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter import offline, releases
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.action import plain
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Place, dotted
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.limits import MAX_DEPTH
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import suggest

from ..values import UNKNOWN, Value
from .files import VAULT, Files, Origin

PLAIN_REFERENCE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
FACT = re.compile(r"'(ansible|facter|ohai|discovered_interpreter)_\w+'")
NOT_A_TEMPLATE = "Correct the template. If the braces are a part of the value, write !unsafe before it."
MAX_REFERENCES = 100_000


class _Endless(Exception):
    pass


@dataclass
class HostVariables:
    name: str
    raw: dict[str, Any]
    files: Files
    # False where a variable that is missing here may be defined in something that was not read.
    is_complete: bool
    # How many have been followed for the variable that is being resolved.
    _references: int = field(default=0, init=False)

    def resolve(self, variable: str) -> Value:
        """Fill in the templates one by one, so that one which cannot be leaves the rest of the value known."""
        unknown: list[tuple[Place, str, str | None]] = []
        try:
            self._references = 0
            filled = self._fill(self.raw[variable], (), unknown, 0)
        except (_Endless, RecursionError):
            cause = "its templates refer to each other without end, or expand too far"
            filled, unknown = UNKNOWN, [((), cause, "Remove the circular reference, or write the value out.")]
        for place, cause, remedy in unknown:
            where = self.locate(variable, place, filled)
            if remedy is None:
                self.files.findings.unchecked(cause, where, self.name)
            else:
                self.files.findings.error(cause, remedy, where, self.name)
        places = tuple(each[0] for each in unknown)
        return Value(plain(filled, UNKNOWN), places, lambda place: self.locate(variable, place, filled))

    def locate(self, variable: str, place: Place = (), filled: Any = None) -> str:
        """Describe a place by the file and line that as much of it as exists came from."""
        origin, name = self.origin(variable, place, filled), dotted([variable, *place])
        return f"{origin}: {name}" if origin else name

    def origin(self, variable: str, place: Place, filled: Any = None) -> Origin | None:
        origin_of, value = self.files.origins.of, self.raw[variable]
        name_as_read = next(key for key in self.raw if key == variable)
        origin = origin_of(value, name_as_read) or origin_of(name_as_read)
        value = value if filled is None else filled
        for part in place:
            if isinstance(value, Mapping):
                key = next((key for key in value if str(key) == str(part)), None)
            else:
                key = part if isinstance(value, list) and isinstance(part, int) and part < len(value) else None
            if key is None:
                break
            parent, value = origin_of(value) or origin, value[key]
            origin = origin_of(key) or origin_of(value) or (parent and parent.inside(key))
        return origin

    def _fill(self, value: Any, place: Place, unknown: list[tuple[Place, str, str | None]], depth: int) -> Any:
        if isinstance(value, Mapping | list):
            items: dict[Any, Any] = {}
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                at = plain(key) if isinstance(value, Mapping) else len(items)
                if not releases.is_omitted(filled := self._fill(item, (*place, at), unknown, depth)):
                    items[key] = filled
            copy = items if isinstance(value, Mapping) else list(items.values())
            if origin := self.files.origins.of(value):
                self.files.origins.note(copy, origin)
            return copy
        if not (isinstance(value, str) and "{" in value and releases.may_be_templated(value)):
            return value
        reference = PLAIN_REFERENCE.fullmatch(value)
        if reference and reference[1] in self.raw and reference[1] != "hostvars":
            if self._references >= MAX_REFERENCES:
                raise _Endless
            if depth < MAX_DEPTH:
                self._references += 1
                return self._fill(self.raw[reference[1]], place, unknown, depth + 1)
            # Ansible words a loop well, but slowly, so it is given only one.
            self._references = MAX_REFERENCES
        try:
            return self.files.loader.render(value, self.raw)
        except (AnsibleError, offline.LookupWanted) as error:
            cause, remedy = self._explain(error, value)
            # Ansible's message may quote a part of the text.
            if remedy and "env" in place:
                cause, remedy = "this is not a valid template, or uses an undefined variable", NOT_A_TEMPLATE
            unknown.append((place, cause, remedy))
            return UNKNOWN

    def _explain(self, error: Exception, template: str) -> tuple[str, str | None]:
        """Return the cause and the remedy. With no remedy it is no fault, and only cannot be checked here."""
        causes = list(_causes_of(error))
        if lookup := next((cause for cause in causes if isinstance(cause, offline.LookupWanted)), None):
            return f"this needs a {'vault password' if str(lookup) == VAULT else 'lookup'}", None
        # Before 2.19, each variable that a template goes through wraps the error, and repeats its message.
        message = str(error).rpartition("original message: ")[2].partition("\n")[0].rstrip(".")
        message = ". ".join(dict.fromkeys(message.split(". ")))
        if not any(isinstance(cause, AnsibleUndefinedVariable) for cause in causes):
            return message, NOT_A_TEMPLATE
        if FACT.search(message) or "ansible_facts" in template:
            return "this needs facts from the host", None
        if not self.is_complete:
            return f"{message} in what was read", None
        missing = re.search(r"'(\w+)' is undefined", message)
        advice = suggest(missing[1], self.raw) if missing else ""
        return message, advice if advice.startswith("Did") else "Define it, or give it a `default`."


def _causes_of(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
