"""Checks one host's variables, each alone and against the others."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS, PREFIX, Concern
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.conversion import converted_variable
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu import declaration as mlu
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import PULL_MODE, Context
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Place
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.lookup import find_in
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.variables import VARIABLES, misspelt_variables

from . import hardware
from .adapter.variables import HostVariables
from .findings import Findings, Level, flatten
from .values import Value

SCHEDULER = CONCERNS["scheduler"]
KNOWN_VARIABLES = (*VARIABLES, "farfleet_hosts", PULL_MODE)


@dataclass
class CheckedHost:
    name: str
    variables: HostVariables
    folders: Sequence[Path]
    gpus: hardware.Gpus | None = None
    # By variable: the part that is known of each value.
    known: dict[str, Value] = field(default_factory=dict)
    # The concerns that are declared, but faulty or not wholly known.
    doubtful: set[str] = field(default_factory=set)

    def resolve(self, name: str) -> Value:
        """Return a variable as a run would read it."""
        value = self.variables.resolve(name)
        return replace(value, data=converted_variable(name, value.data))

    def variable(self, name: str) -> Any:
        if name == "group_names":
            return self.variables.raw.get(name)
        return self.known[name].data if name in self.known else None

    def setting(self, name: str) -> Any:
        """Return a variable for another concern's checks. None needs the node's name, so hosts can share a verdict."""
        value = self.variable(name)
        if name == SCHEDULER.variable and value:
            return {key: item for key, item in value.items() if key != "node_name"}
        return value

    def sound(self, concern: str) -> dict[str, Any] | None:
        """Return a concern's declaration if it has no fault and nothing unknown."""
        return None if concern in self.doubtful else self.variable(CONCERNS[concern].variable)

    def locate(self, concern: str, *place: str | int) -> str:
        return self.known[CONCERNS[concern].variable].locate(place)

    def find_file(self, name: str) -> Path:
        return find_in(self.folders, name)

    def placed(self, error: FarfleetError, variable: str) -> FarfleetError:
        """Give a file and line to an error that names a missing file or a place in the variable, or nothing."""
        if re.search(r":\d+(:|$)", error.where):
            return error
        value = self.known[variable]
        if error.where.startswith(variable):
            parts = re.findall(r"\[(\d+)\]|([^.\[]+)", error.where.removeprefix(variable))
            where = value.locate([key or int(position) for position, key in parts])
        else:
            where = ": ".join(filter(None, [value.locate(_place_of(error.where, value.data) or ()), error.where]))
        return InvalidInput(error.cause, where=where, remedy=error.remedy)


@dataclass
class HostChecker:
    """`gpus` stand in for the hosts that declare none."""

    findings: Findings
    gpus: hardware.Gpus | None
    # For each declaration that was found faultless, the other variables that the verdict rested on.
    _faultless: dict[object, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))

    def check(self, variables: HostVariables, folders: Sequence[Path]) -> CheckedHost:
        host = CheckedHost(variables.name, variables, folders, self.gpus)
        for name in variables.raw:
            for error in _misspelt(str(name)):
                self.findings.error(error.cause, error.remedy, variables.locate(name), host.name)
            if str(name).startswith(PREFIX) and name not in KNOWN_VARIABLES and not _misspelt(str(name)):
                advice = f"{schemas.suggest(name, KNOWN_VARIABLES)} If it is your own, give it another prefix."
                self.findings.warning("farfleet does not read this variable", advice, variables.locate(name), host.name)
        self._check_allow(host)
        self._read_hardware(host)
        declared = [concern for concern in CONCERNS.values() if variables.raw.get(concern.variable) is not None]
        for concern in declared:
            self._read(host, concern)
        for concern in declared:
            if concern.variable in host.known:
                self._check(host, concern)
        self._note_unfitted(host)
        for warning in mlu.warnings(options) if (options := host.sound("mlu")) else ():
            self.findings.warning(warning, "", host.locate("mlu"), host.name)
        return host

    def _report(self, host: CheckedHost, faults: Iterable[FarfleetError]) -> None:
        for fault in faults:
            self.findings.add(Level.ERROR, fault, host.name)

    def _note_unfitted(self, host: CheckedHost) -> None:
        options = host.sound("mig") or {}
        has_layout = "mig_parted" in options or any(
            entry.get("profiles") or entry.get("placements") for entry in options.get("gpus", ())
        )
        # Declared hardware that cannot be used has a finding of its own.
        if has_layout and host.gpus is None and host.variables.raw.get(hardware.VARIABLE) is None:
            cause = f"whether the layouts fit needs {hardware.VARIABLE} or --gpus"
            self.findings.unchecked(cause, host.locate("mig"), host.name)

    def _check_allow(self, host: CheckedHost) -> None:
        if host.variables.raw.get("farfleet_allow") is None:
            return
        value = host.resolve("farfleet_allow")
        if not value.unknown and value.data is not None:
            self._report(host, schemas.faults("policy", {"allow": value.data}, lambda place: value.locate(place[1:])))

    def _read_hardware(self, host: CheckedHost) -> None:
        if host.variables.raw.get(hardware.VARIABLE) is None:
            return
        host.gpus = None
        value = host.variables.resolve(hardware.VARIABLE)
        key = hardware.VARIABLE, repr(value.data)
        faults = [] if key in self._faultless else value.schema_faults("hardware")
        self._report(host, faults)
        if faults or value.unknown:
            return
        self._faultless[key] = []
        try:
            host.gpus = hardware.parse(value)
        except FarfleetError as error:
            self._report(host, [error])
        else:
            if host.gpus is None:
                self.findings.unchecked("only its driver knows one card's profiles", value.locate([]), host.name)

    def _read(self, host: CheckedHost, concern: Concern) -> None:
        value = host.resolve(concern.variable)
        faults = value.schema_faults(concern.name) if value.unknown else []
        self._report(host, faults)
        if value.unknown:
            host.doubtful.add(concern.name)
        known = None if faults else value.known_part()
        if known and known.data is not None:
            host.known[concern.variable] = known

    def _check(self, host: CheckedHost, concern: Concern) -> None:
        value = host.known[concern.variable]
        verdicts = self._faultless[concern.name, repr(value.data), _models(host.gpus), tuple(host.folders)]
        if any(all(host.setting(name) == seen for name, seen in read.items()) for read in verdicts[-8:]):
            return
        read: dict[str, Any] = {}

        def variable(name: str) -> Any:
            return read.setdefault(name, host.setting(name))

        faults = faults_in(
            concern.name, value.data, Context(host.name, variable, host.find_file, value.locate, host.gpus)
        )
        if not faults:
            verdicts.append(read)
            return
        self._report(host, [host.placed(fault, concern.variable) for fault in flatten(faults)])
        host.doubtful.add(concern.name)
        if concern is SCHEDULER:  # Every later concern would repeat its faults.
            del host.known[concern.variable]


@cache
def _misspelt(name: str) -> list[FarfleetError]:
    return misspelt_variables([name])


def _models(gpus: hardware.Gpus | None) -> tuple[str, ...] | None:
    return None if gpus is None else tuple(model.key for model in gpus)


def _place_of(text: str, data: Any) -> Place | None:
    if data == text:
        return ()
    for key, item in data.items() if isinstance(data, dict) else ():
        if (inner := _place_of(text, item)) is not None:
            return (key, *inner)
    return None
