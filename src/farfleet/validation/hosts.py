"""Checks one host's variables, each alone and against the others."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS, PREFIX, Concern
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu import declaration as mlu
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import PULL_MODE, Context, find_in
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.variables import (
    DRIVER_ROOT,
    ON_FAULT,
    UNDER_REPAIR,
    VARIABLES,
    driver_root,
    misspelt_variables,
    repair_reason,
    skips_faults,
)

from . import hardware
from .adapter.variables import HostVariables
from .findings import Findings, Level, flatten
from .values import Value, places_of

SCHEDULER = CONCERNS["scheduler"]
HOST_PATTERN = "farfleet_hosts"
KNOWN_VARIABLES = (*VARIABLES, HOST_PATTERN, PULL_MODE)
# The variables that hold one plain value, each with the function that a run reads it with.
SETTINGS = {DRIVER_ROOT: driver_root, ON_FAULT: skips_faults, UNDER_REPAIR: repair_reason}


@dataclass
class CheckedHost:
    name: str
    variables: HostVariables
    folders: Sequence[Path]
    gpus: hardware.Gpus | None = None
    # By variable: the part that is known of each value.
    known: dict[str, Value] = field(default_factory=dict)
    # The concerns that are declared, but faulty or not wholly known.
    unverified: set[str] = field(default_factory=set)
    is_under_repair: bool = False

    def variable(self, name: str) -> Any:
        if name == "group_names":
            return self.variables.raw.get(name)
        return self.known[name].data if name in self.known else None

    def shared_variable(self, name: str) -> Any:
        """Return a variable for a concern's checks, less the node's name, so that like hosts are checked only once."""
        value = self.variable(name)
        if name == SCHEDULER.variable and value:
            return {key: item for key, item in value.items() if key != "node_name"}
        return value

    def valid_declaration(self, concern: str) -> dict[str, Any] | None:
        """Return a concern's declaration if it has no fault and nothing unknown."""
        return None if concern in self.unverified else self.variable(CONCERNS[concern].variable)

    def locate(self, concern: str, *place: str | int) -> str:
        return self.known[CONCERNS[concern].variable].locate(place)

    def find_file(self, name: str) -> Path:
        return find_in(self.folders, name)

    def with_line(self, error: FarfleetError, variable: str) -> FarfleetError:
        """Add a file and line to an error whose `where` is a place in the variable, a missing file, or empty."""
        if re.search(r":\d+(:|$)", error.where):
            return error
        value = self.known[variable]
        if error.where.startswith(variable):
            # A sweep's combination, or a count of like places, may follow the place.
            place, *more = re.split(r"(?= \(\S+=| and [\d,]+ more$)", error.where.removeprefix(variable), maxsplit=1)
            parts = re.findall(r"\[(\d+)\]|([^.\[]+)", place)
            where = value.locate([key or int(position) for position, key in parts]) + "".join(more)
        else:
            options = (at for at in places_of(error.where, value.data) if all(isinstance(key, str) for key in at))
            where = ": ".join(filter(None, [value.locate(next(options, ())), error.where]))
        return InvalidInput(error.cause, where=where, remedy=error.remedy)


@dataclass
class HostChecker:
    """`gpus` are assumed for each host that has no `farfleet_hardware`."""

    findings: Findings
    gpus: hardware.Gpus | None
    # Saves checking a large group's declaration for each host: those that passed, with the variables their checks read.
    _passed: dict[object, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))

    def check(self, variables: HostVariables, folders: Sequence[Path]) -> CheckedHost:
        host = CheckedHost(variables.name, variables, folders, self.gpus)
        self._check_names(host)
        self._check_allow(host)
        settings = {name: self._read_setting(host, name) for name in SETTINGS}
        host.is_under_repair = bool(settings[UNDER_REPAIR])
        self._read_hardware(host)
        declared = [concern for concern in CONCERNS.values() if variables.raw.get(concern.variable) is not None]
        for concern in declared:
            self._read(host, concern)
        for concern in declared:
            if concern.variable in host.known:
                self._check(host, concern)
        self._note_unchecked_layouts(host)
        for warning in mlu.warnings(options) if (options := host.valid_declaration("mlu")) else ():
            self.findings.add_line(Level.WARNING, f"{host.locate('mlu')}: {warning}", host.name)
        return host

    def _check_names(self, host: CheckedHost) -> None:
        for name in map(str, host.variables.raw):
            if errors := _misspelt(name):
                self.findings.error(errors[0].cause, errors[0].remedy, host.variables.locate(name), host.name)
            elif name.startswith(PREFIX) and name not in KNOWN_VARIABLES:
                advice = f"{schemas.suggest(name, KNOWN_VARIABLES)} If it is your own, give it another prefix."
                where = host.variables.locate(name)
                self.findings.warning("farfleet does not read this variable", advice, where, host.name)

    def _note_unchecked_layouts(self, host: CheckedHost) -> None:
        options = host.valid_declaration("mig") or {}
        has_layout = "mig_parted" in options or any(
            entry.get("profiles") or entry.get("placements") for entry in options.get("gpus", ())
        )
        # A `farfleet_hardware` that could not be used has already been reported.
        if has_layout and host.gpus is None and host.variables.raw.get(hardware.VARIABLE) is None:
            cause = f"whether the layouts fit needs {hardware.VARIABLE} or --gpus"
            self.findings.unchecked(cause, host.locate("mig"), host.name)

    def _check_allow(self, host: CheckedHost) -> None:
        if host.variables.raw.get("farfleet_allow") is None:
            return
        value = host.variables.resolve("farfleet_allow").converted("farfleet_allow")
        if not value.unknown and value.data is not None:
            faults = schemas.faults("policy", {"allow": value.data}, lambda place: value.locate(place[1:]))
            self.findings.errors(faults, host.name)

    def _read_setting(self, host: CheckedHost, name: str) -> object:
        """Return None for one that is unset, unknown or faulty."""
        if host.variables.raw.get(name) is None:
            return None
        value = host.variables.resolve(name)
        try:
            return SETTINGS[name](lambda _: None if value.unknown else value.data)
        except InvalidInput as error:
            self.findings.error(error.cause, error.remedy, value.locate([]), host.name)
            return None

    def _read_hardware(self, host: CheckedHost) -> None:
        if host.variables.raw.get(hardware.VARIABLE) is None:
            return
        host.gpus = None
        value = host.variables.resolve(hardware.VARIABLE).converted(hardware.VARIABLE)
        key = hardware.VARIABLE, repr(value.data)
        faults = [] if key in self._passed else value.schema_faults("hardware")
        self.findings.errors(faults, host.name)
        if faults or value.unknown:
            return
        self._passed[key] = []
        try:
            host.gpus = hardware.parse(value)
        except FarfleetError as error:
            self.findings.errors([error], host.name)
        else:
            if host.gpus is None:
                self.findings.unchecked(
                    "one card's model is unknown to farfleet, so only its driver can list its profiles",
                    value.locate([]),
                    host.name,
                )

    def _read(self, host: CheckedHost, concern: Concern) -> None:
        value = host.variables.resolve(concern.variable).converted(concern.variable)
        faults = value.schema_faults(concern.name) if value.unknown else []
        self.findings.errors(faults, host.name)
        if value.unknown:
            host.unverified.add(concern.name)
        known = None if faults else value.known_part()
        if known and known.data is not None:
            host.known[concern.variable] = known

    def _check(self, host: CheckedHost, concern: Concern) -> None:
        value = host.known[concern.variable]
        passed_with = self._passed[concern.name, repr(value.data), _model_keys(host.gpus), tuple(host.folders)]
        if any(all(host.shared_variable(name) == seen for name, seen in read.items()) for read in passed_with[-8:]):
            return
        read: dict[str, Any] = {}

        def variable(name: str) -> Any:
            return read.setdefault(name, host.shared_variable(name))

        faults = faults_in(
            concern.name, value.data, Context(host.name, variable, host.find_file, value.locate, host.gpus)
        )
        if not faults:
            passed_with.append(read)
            return
        self.findings.errors((host.with_line(fault, concern.variable) for fault in flatten(faults)), host.name)
        host.unverified.add(concern.name)
        if concern is SCHEDULER:  # Every later concern would repeat its faults.
            del host.known[concern.variable]


@cache
def _misspelt(name: str) -> list[FarfleetError]:
    return misspelt_variables([name])


def _model_keys(gpus: hardware.Gpus | None) -> tuple[str, ...] | None:
    return None if gpus is None else tuple(model.key for model in gpus)
