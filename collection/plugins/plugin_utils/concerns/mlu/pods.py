"""Checks what pods ask of MLUs against a declaration, offline."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.concerns.labels.syntax import OWN_PREFIX
from ....module_utils.concerns.mlu.model import family_of
from ....module_utils.core.errors import FarfleetError, InvalidInput, placed
from ...inputs.documents import Document, Place
from ...inputs.schemas import suggest
from .compatibility import ONE_CARD_LIMIT, unit_text
from .options import HAMI_UNIT_MIB, RESOURCE_PREFIX, MluOptions

USE_TYPE, AVOID_TYPE = (f"{RESOURCE_PREFIX}{verb}-mlutype" for verb in ("use", "nouse"))
OLD_COUNT, NEW_COUNT = (RESOURCE_PREFIX + name for name in ("mlunum", "vmlu"))
# Over three times the largest card, so a request above it was surely meant in MiB.
IMPLAUSIBLE_MIB = 256 * 1024
TYPED_FAMILY = re.compile(r"(?<=^cambricon\.com/mlu)[0-9]{3}(-x5k)?")


@dataclass
class PodFindings:
    """Notes give memory requests in MiB, each after its place."""

    errors: list[FarfleetError] = field(default_factory=list)
    warnings: list[FarfleetError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def best_fit(document: Document, declarations: Iterable[Mapping[str, Any]]) -> PodFindings:
    """Check each pod and pod template against whichever of a fleet's valid `farfleet_mlu` suits it best."""
    present = [each for each in dict.fromkeys(map(MluOptions.parse, declarations)) if each.present]
    total = PodFindings()
    for place, thing in _objects(document.data, ()) if present else ():
        checkers = [_Checker(document, declared) for declared in present]
        for checker in checkers:
            checker.check(place, thing)
        best = min(checkers, key=lambda each: (each.unoffered, len(each.found.errors), len(each.found.warnings)))
        for kind, findings in vars(best.found).items():
            getattr(total, kind).extend(findings)
    return total


def _objects(data: Any, place: Place) -> Iterator[tuple[Place, dict[str, Any]]]:
    """Yield each pod and template, and each object that has one inside."""
    if isinstance(data, dict) and isinstance(data.get("spec"), dict):
        yield place, data
    children = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for key, child in children:
        yield from _objects(child, (*place, key))


def _mapping(data: Any, key: str) -> dict[Any, Any]:
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, dict) else {}


@dataclass
class _Checker:
    document: Document
    declared: MluOptions
    found: PodFindings = field(default_factory=PodFindings)
    # How many of the requested resources this declaration does not offer.
    unoffered: int = 0

    def check(self, place: Place, thing: dict[str, Any]) -> None:
        is_pod = "containers" in thing["spec"]
        annotations = _mapping(_mapping(thing, "metadata"), "annotations")
        self._check_types((*place, "metadata", "annotations"), annotations, is_pod)
        sharers = 0
        for group in ("initContainers", "containers"):
            containers = thing["spec"].get(group)
            for position, container in enumerate(containers if isinstance(containers, list) else ()):
                here = (*place, "spec", group, position, "resources")
                faults = len(self.found.errors)
                amounts = self._amounts(here, _mapping(container, "resources"))
                if not (amounts and self.declared.shares_dynamically):
                    continue
                self._check_share((*here, "limits"), amounts, complete=len(self.found.errors) == faults)
                if group == "initContainers":
                    self._error(here, "an init container cannot have sMLU", "Move the request to a container.")
                elif (sharers := sharers + 1) > 1:
                    self._error(here, "only one container of a pod can have sMLU", "Put this one in a pod of its own.")

    def _amounts(self, place: Place, resources: dict[Any, Any]) -> dict[str, int]:
        """Return the well-formed limits on resources that the declaration offers."""
        limits, requests = (
            {name: amount for name, amount in _mapping(resources, part).items() if "cambricon" in str(name).lower()}
            for part in ("limits", "requests")
        )
        for name, amount in requests.items():
            if str(limits.get(name)) != str(amount):
                cause = "Kubernetes needs a limit equal to this request"
                self._error((*place, "requests", name), cause, f"Put `{name}: {amount}` under limits.")
        amounts = {}
        for name, amount in limits.items():
            here = (*place, "limits", name)
            if not self._is_offered(here, name, limits):
                self.unoffered += 1
            elif re.fullmatch(r"[0-9]{1,18}", str(amount)):
                amounts[name] = int(amount)
            else:
                self._error(here, f"{amount!r:.40} is not a whole number", self._number_advice(name, str(amount)))
        return amounts

    def _is_offered(self, place: Place, name: str, limits: Mapping[str, Any]) -> bool:
        declared = self.declared
        names = [declared.count_resource]
        if declared.shares_dynamically:
            names = [*(names if declared.hami else ()), declared.memory_resource, declared.core_resource]
            if not declared.hami and ".smlu." not in name:
                # Another extender has names of its own.
                return True
        elif declared.mode == "mlu-share":
            names += [f"{RESOURCE_PREFIX}mlu-count", OLD_COUNT, f"{RESOURCE_PREFIX}mlumem"]

        def fits(wanted: str) -> bool:
            family = {"mim": ".mim-", "dynamic-mim": ".", "smlu": "."}.get(declared.mode)
            return wanted in names or bool(family and wanted.startswith(declared.card_resource + family))

        if fits(name):
            return True
        if not (declared.device_type or declared.shares_dynamically) and fits(TYPED_FAMILY.sub("", name)):
            cause = "only a plugin with --enable-device-type offers this name"
            self._warn(place, cause, f"Declare `device_type` to make sure, or ask for {TYPED_FAMILY.sub('', name)}.")
            return True
        if {name, declared.count_resource} == {OLD_COUNT, NEW_COUNT}:
            remedy = f"Ask for {declared.count_resource}. One vmemory is then {unit_text(declared.memory_unit_mib)}"
            memory = limits.get(declared.memory_resource)
            meant = unit_text(0 if name == OLD_COUNT else HAMI_UNIT_MIB)
            remedy += f", not {meant}, so convert the {memory} as well." if memory else "."
            self._error(place, "the declared HAMi version does not know this resource", remedy)
        else:
            self._error(place, f"mode {declared.mode} does not offer this resource", suggest(name, names))
        return False

    def _number_advice(self, name: str, amount: str) -> str:
        if name != self.declared.memory_resource:
            return "Give a plain number."
        unit = self.declared.memory_unit_mib
        size = re.fullmatch(r"([0-9]{1,9}) ?([MG])i?B?", amount)
        if not (unit and size):
            return f"Give a number of units, each {unit_text(unit)}."
        mib = int(size[1]) * (1024 if size[2] == "G" else 1)
        return f"One unit is {unit} MiB, so write {-(-mib // unit)}."

    def _check_share(self, place: Place, amounts: Mapping[str, int], *, complete: bool) -> None:
        """`amounts` are not complete where a limit had a fault, and then a missing count is not reported again."""
        declared, unit = self.declared, self.declared.memory_unit_mib
        count, memory = amounts.get(declared.count_resource), amounts.get(declared.memory_resource)
        shares = [name for name in (declared.memory_resource, declared.core_resource) if name in amounts]
        if declared.hami and shares and count != 1 and (complete or count is not None):
            cause = f"vmemory and vcore apply only with one card, and this asks for {count or 'none'}"
            self._error((*place, shares[0]), cause, f"Set `{declared.count_resource}: 1`, or remove them.")
        elif count and count > 1:
            self._warn((*place, declared.count_resource), f"this asks for {count} cards", ONE_CARD_LIMIT)
        for name in shares:
            if (name == declared.core_resource or not unit) and not 1 <= amounts[name] <= 100:
                self._error((*place, name), f"{amounts[name]} is not a percentage of a card", "Give 1 to 100.")
        if memory is not None and unit:
            self._check_memory((*place, declared.memory_resource), memory, unit)

    def _check_memory(self, here: Place, memory: int, unit: int) -> None:
        size = f"{memory} units of {unit} MiB are {memory * unit:,} MiB"
        if memory * unit > IMPLAUSIBLE_MIB:
            self._error(here, f"{size}, more than any card has", f"For {memory} MiB, write {-(-memory // unit)}.")
        elif memory:
            self.found.notes.append(placed(self.document.locate(here), size + f", not {memory}%" * (memory <= 100)))
        else:
            self._warn(here, "0 means all of the card's memory", "Leave it out, or give a number of units.")

    def _check_types(self, place: Place, annotations: Mapping[Any, Any], is_pod: bool) -> None:
        types = {
            key: [part.strip().upper() for part in str(annotations[key]).split(",") if part.strip()]
            for key in (USE_TYPE, AVOID_TYPE)
            if key in annotations
        }
        if both := sorted({*types.get(USE_TYPE, ())} & {*types.get(AVOID_TYPE, ())}):
            self._error((*place, AVOID_TYPE), f"{both[0]} is both required and excluded", "Remove it from one.")
        for key, models in types.items():
            if not models:
                self._error((*place, key), "this names no card type", "Name one, such as MLU370.")
            elif not is_pod:
                cause = "this annotation is on the workload, where no scheduler reads it"
                self._warn((*place, key), cause, _selector(key, models))
            elif not (self.declared.has_older_hami and self.declared.mode in ("dynamic-smlu", "mlu-share")):
                self._warn((*place, key), "the declared scheduler ignores this annotation", _selector(key, models))

    def _error(self, place: Place, cause: str, remedy: str) -> None:
        self.found.errors.append(self._finding(place, cause, remedy))

    def _warn(self, place: Place, cause: str, remedy: str) -> None:
        self.found.warnings.append(self._finding(place, cause, remedy))

    def _finding(self, place: Place, cause: str, remedy: str) -> FarfleetError:
        return InvalidInput(cause, where=self.document.locate(place), remedy=remedy)


def _selector(key: str, models: list[str]) -> str:
    """Return the pod spec that does what the annotation promises, by the labels that node_labels derives."""
    names = [f"MLU{model}" if model[0].isdigit() else model for model in models]
    groups = {
        f"{OWN_PREFIX}mlu.model": [name for name in names if "-" in name],
        f"{OWN_PREFIX}mlu.family": [family_of(name) for name in names if "-" not in name],
    }
    operator = "In" if key == USE_TYPE else "NotIn"
    rules = [{"key": label, "operator": operator, "values": values} for label, values in groups.items() if values]
    if key == USE_TYPE and len(names) == 1:
        spec = f"nodeSelector: {json.dumps({rules[0]['key']: rules[0]['values'][0]})}"
    else:
        # Terms are alternatives; the rules in one must all hold.
        terms = [{"matchExpressions": each} for each in ([[rule] for rule in rules] if key == USE_TYPE else [rules])]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec = f"affinity: {json.dumps({'nodeAffinity': required})}"
    return f"Declare `farfleet_labels` for the nodes, and give the pod's spec `{spec}`."
