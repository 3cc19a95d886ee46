"""The CDI specification that farfleet keeps. It lists devices and driver files, which both change."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.converge import AnyResource, Resource
from ...core.errors import Failure, FarfleetError, NodeFault, Refused, Unsupported
from ...core.host import Host
from ...core.steps import Step
from ...core.store import StateFile
from . import cdi_foreign, cdi_generation, ctk
from .cdi_faults import ALL, INDEX, TYPE_INDEX, UUID, Driver, Inspection, names_of, strategy_of
from .cdi_foreign import ForeignSpecifications
from .cdi_registry import FOLDERS, SUFFIXES, Registry, priority, read_text
from .cdi_settings import DEFAULT_OUTPUT, ENV_FILE, OUTPUT, Settings
from .cdi_specification import Specification

# `created` is whether farfleet made the file. `path` and `settings`, a digest, are there only if the site has set any.
RECORD = StateFile("cdi")
INSTALL_TOOLKIT = "install_toolkit"
GENERATE, ADOPT, RELEASE = "generate_cdi", "adopt_cdi", "release_cdi"
# With one of its feature flags, the toolkit writes these beside the specification, as nvidia.coherent.yaml.
COMPANIONS = (".coherent", ".noncoherent")


@dataclass(frozen=True)
class Observed:
    record: Mapping[str, Any]
    settings: Settings
    # The files that a step may change, by path.
    texts: Mapping[str, str | None]
    # None while no driver is loaded.
    driver: Driver | None = None
    faults: Sequence[str] = ()
    has_toolkit: bool = False
    # The other files of the same kind.
    others: tuple[str, ...] = ()
    # Why one of them would keep containers from the devices.
    conflict: Failure | None = None
    # What is wrong with the files that farfleet does not keep.
    problems: Sequence[str] = ()

    @property
    def lost_cards(self) -> tuple[str, ...]:
        return self.driver.lost if self.driver else ()


@dataclass
class CdiSpecification(Resource[Observed, Step]):
    host: Host
    wanted: bool = True
    # Set in another concern's run. A fault that cannot be mended stops that run only if it changes devices.
    follows: bool = False
    name = "cdi"

    def observe(self) -> Observed:
        record, settings = RECORD.load(self.host), Settings.read(self.host)
        if not self.wanted:
            texts = {path: read_text(self.host, path) for path in (_files(_recorded_path(record)) if record else ())}
            foreign = () if record else cdi_foreign.inspect(self.host).problems
            return Observed(record, settings, texts, problems=foreign)
        own = [*_files(_valid_output(settings)), *_left_behind(record, settings)]
        texts = {path: read_text(self.host, path) for path in own}
        driver = Driver.read(self.host)
        if driver is None:
            return Observed(record, settings, texts)
        inspection = Inspection(self.host, driver, settings, spares_batches=True)
        text = texts[settings.output]
        if text is None:
            kept, faults = [], ["it is missing"] if inspection.expected else []
        else:
            kept = [Specification.parse(settings.output, text)]
            faults = list(inspection.faults(kept[0]))
        if any(texts[path] is not None for path in _left_behind(record, settings)):
            faults.append("its path has changed")
        elif kept and record and not self.follows and record.get("settings") != settings.digest:
            faults.append("its settings have changed")
        others = [each for each in Registry.read(self.host, settings.kind).specifications if each.path not in own]
        problems = [
            f"The CDI specification {path} gives containers devices that do not work: {'; '.join(reasons)}. Remove it."
            for path, reasons in cdi_foreign.faults_by_file(Registry.of([*others, *kept]), inspection)
            if reasons and any(each.path == path and not each.error for each in others)
        ]
        paths, conflict = tuple(each.path for each in others), _conflict(others, driver, settings)
        return Observed(record, settings, texts, driver, faults, ctk.is_installed(self.host), paths, conflict, problems)

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[Step]:
        record, path = observed.record, observed.settings.output
        if not self.wanted:
            return [Step(RELEASE, _recorded_path(record), "stop keeping the CDI specification")] if record else []
        changes = ["the devices change"] if any(step.changes_devices for step in upstream) else []
        if installs_toolkit := any(step.action == INSTALL_TOOLKIT for step in upstream):
            changes.append("the toolkit changes")
        if self.follows and not changes and (observed.conflict or observed.lost_cards or not observed.has_toolkit):
            return []
        clash = ["another file gives the same devices"] if observed.conflict else []
        reasons = [*observed.faults, *clash, *changes]
        if reasons and observed.driver and not (observed.has_toolkit or installs_toolkit):
            if not self.follows:
                raise ctk.missing()
            raise Unsupported(
                f"`{ctk.PROGRAM}` is not on the node's PATH,"
                " so this file could not be regenerated after the devices change",
                where=path,
                remedy="First run the container_runtime role alone, with `toolkit` to install it or with `cdi: false`.",
            )
        if reasons and observed.driver:
            return [Step(GENERATE, path, f"generate the CDI specification ({'; '.join(reasons)})")]
        return [] if record else [Step(ADOPT, path, "keep the CDI specification current")]

    def refusal(self, observed: Observed, steps: Sequence[Step]) -> Failure | None:
        return observed.conflict if any(step.action == GENERATE for step in steps) else None

    def apply(self, step: Step) -> None:
        record, settings = RECORD.load(self.host), Settings.read(self.host)
        if step.action == RELEASE:
            for path in _files(_recorded_path(record)) if record["created"] else ():
                self.host.remove(path)
            RECORD.save(self.host, {})
            return
        if not record or _recorded_path(record) != settings.output:
            for path in _left_behind(record, settings):
                self.host.remove(path)
            record = {"created": not self.host.exists(settings.output)}
            record |= {"path": settings.output} if settings.output != DEFAULT_OUTPUT else {}
            RECORD.save(self.host, record)
        if step.action == GENERATE and not self._generate(settings):
            return
        # Last, so that a killed run generates again. An unchanged record is not written, as the disk may be full.
        record.pop("settings", None)
        RECORD.save(self.host, {**record, **({"settings": settings.digest} if settings.digest else {})})

    def restore(self, observed: Observed) -> None:
        RECORD.save(self.host, observed.record)
        for path, text in observed.texts.items():
            self._put(path, text)
        # Instances that were remade may have new UUIDs and device nodes.
        if observed.driver and observed.record and Driver.read(self.host) != observed.driver:
            self._generate(observed.settings)

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        path = observed.settings.output if self.wanted else _recorded_path(observed.record)
        if steps:
            return {path: "current" if self.wanted else "not managed"}
        return {path: list(observed.faults) or ("current" if observed.record else "not managed")}

    def report(self, observed: Observed, steps: Sequence[Step]) -> dict[str, Any]:
        return {"cdi_specification": observed.settings.output} if self.wanted else {}

    def warnings(self, observed: Observed) -> Iterator[str]:
        for path in () if observed.conflict or observed.problems else observed.others:
            yield f"{path} also describes {observed.settings.kind} and is not kept current. Remove it."

    def unverified(self, observed: Observed) -> Iterator[str]:
        path = observed.settings.output
        if self.wanted and observed.driver is None:
            yield "No NVIDIA driver is loaded, so the CDI specification is left for the next run or boot."
        if self.follows and observed.faults and not observed.has_toolkit:
            yield f"{path} is stale, and `{ctk.PROGRAM}` is not on the node's PATH to generate it."
        elif self.follows and observed.faults and observed.lost_cards:
            lost = ", ".join(observed.lost_cards)
            yield f"{path} is stale ({'; '.join(observed.faults)}), and may stay so until {lost} answers again."
        if self.wanted and os.path.dirname(path) not in FOLDERS:
            yield f"Container engines read only {' and '.join(FOLDERS)} by default, but {ENV_FILE} names {path}."
        yield from [str(observed.conflict)] if observed.conflict else observed.problems

    def _generate(self, settings: Settings) -> bool:
        """Return False where a lost card prevents it, which must not undo a change to the other cards."""
        driver = Driver.read(self.host)
        try:
            texts = cdi_generation.generated(self.host, driver, settings, self._name_strategies(settings))
        except FarfleetError:
            if self.follows and driver and driver.lost:
                return False
            raise
        for path in _files(settings.output):
            self._put(path, texts.get(path))
        return True

    def _put(self, path: str, text: str | None) -> None:
        if read_text(self.host, path) == text:
            return
        if text is None:
            self.host.remove(path)
        else:
            self.host.write(path, text)

    def _name_strategies(self, settings: Settings) -> Sequence[str]:
        """Return the site's naming strategies. A file that it generated by hand keeps names such as gpu0."""
        # Toolkits before 1.18 take them only as flags.
        if settings.name_strategies or RECORD.load(self.host).get("settings"):
            return sorted(settings.name_strategies)
        present = Specification.parse(settings.output, read_text(self.host, settings.output) or "").devices
        return (INDEX, UUID, TYPE_INDEX) if TYPE_INDEX in map(strategy_of, present) else ()


def followers(host: Host) -> list[AnyResource]:
    """Return the resources that must follow any that change the node's GPU devices; none unless farfleet keeps CDI."""
    return [CdiSpecification(host, follows=True)] if RECORD.load(host) else []


def watchers(host: Host) -> list[AnyResource]:
    """Return the resources that check someone else's specifications, where farfleet keeps none."""
    has_any = any(host.exists(folder) for folder in FOLDERS)
    return [ForeignSpecifications(host)] if has_any and not RECORD.load(host) else []


def device_names(host: Host) -> list[str]:
    """Return the names that a container can ask for."""
    return sorted(Registry.read(host, Settings.read(host).kind).providers)


def qualified_name(host: Host, uuid: str) -> str:
    """Return what to ask an engine for. The site's settings may name the device by its index alone."""
    settings = Settings.read(host)
    entries = {name: each.devices[name] for name, each in Registry.read(host, settings.kind).providers.items()}
    if uuid in entries or not settings.environment:
        return f"{settings.kind}={uuid}"
    driver = Driver.read(host)
    for device in driver.devices if driver else ():
        if device.uuid == uuid and (names := list(filter(strategy_of, names_of(device, entries)))):
            return f"{settings.kind}={names[0]}"
    raise Unsupported(
        f"CDI has no name for {uuid}",
        where=settings.output,
        remedy=f"Remove any setting in {ENV_FILE} that leaves this device out.",
    )


def _conflict(others: Sequence[Specification], driver: Driver, settings: Settings) -> Failure | None:
    """Find a file that would cancel or override names that the toolkit gives, now or after a change of devices."""
    strategies, uuids = settings.name_strategies or {INDEX, UUID}, {device.uuid for device in driver.devices}

    def is_generated(name: str) -> bool:
        strategy = strategy_of(name)
        return name == ALL or (strategy in strategies and (strategy != UUID or name in uuids))

    for other in others:
        if priority(other.path) >= priority(settings.output) and any(map(is_generated, other.devices)):
            is_beside = priority(other.path) == priority(settings.output)
            return Refused(
                f"it gives the same {settings.kind} devices as {settings.output}, "
                + ("so containers would get them from neither" if is_beside else "and overrides that file"),
                where=other.path,
                remedy=f"Remove it, or have farfleet keep it instead: put {OUTPUT}={other.path} in {ENV_FILE}.",
            ).failure
    for name, (one, other_path) in Registry.of(others).conflicts.items():
        if is_generated(name):
            cause = f"{other_path} gives the device {name} too, so containers would get it from no file at all"
            return Refused(cause, where=one, remedy="Remove both files.").failure
    return None


def _valid_output(settings: Settings) -> str:
    if not (settings.output.startswith("/") and settings.output.endswith(SUFFIXES)):
        raise NodeFault(
            f"{OUTPUT} is {settings.output!r}, which no container engine would read",
            where=ENV_FILE,
            remedy=f"Give a full path that ends in {' or '.join(SUFFIXES)}.",
        )
    return settings.output


def _files(path: str) -> list[str]:
    stem, suffix = os.path.splitext(path)
    return [path, *(stem + companion + suffix for companion in COMPANIONS)]


def _recorded_path(record: Mapping[str, Any]) -> str:
    return str(record.get("path", DEFAULT_OUTPUT))


def _left_behind(record: Mapping[str, Any], settings: Settings) -> list[str]:
    """Return the files that farfleet made before the site named another path."""
    has_moved = record.get("created") and _recorded_path(record) != settings.output
    return _files(_recorded_path(record)) if has_moved else []
