"""Whether a mode, a plugin release and a HAMi release work together, and what HAMi and pods must then be given."""

from collections.abc import Callable, Iterator
from typing import Any

from ....module_utils.concerns.mlu.model import DYNAMIC_SMLU, Version, version_text
from ....module_utils.core.errors import FarfleetError, InvalidInput
from ...inputs.documents import Place
from . import releases
from .options import HAMI_UNIT_MIB, HAMI_VMLU_SINCE, MluOptions

HAMI_RESPELT_SINCE: Version = (2, 7, 1)
HAMI_NEWEST_KNOWN: Version = (2, 10, 0)
MISSPELLING = (
    "HAMi from 2.7.1 marks pods with CAMBRICON_DSMLU_ASSIGNED, and every public plugin looks for "
    "CAMBRICON_DSMLU_ASSIGHED, so pods would fail with `no dynamic smlu candidate pod found`"
)
ONE_CARD_LIMIT = (
    "In dynamic-smlu a pod gets one card or a share of one; pods that ask for several have been seen to get none. "
    "Keep nodes for those in a pool with mode default."
)
SAMPLE_MEMORY_MIB = 5120
SAMPLE_PERCENT = 25


def faults(declared: MluOptions, locate: Callable[[Place], str]) -> Iterator[FarfleetError]:
    if missing := missing_mode(declared.mode, declared.version):
        yield InvalidInput(missing, where=locate(["mode"]), remedy="Choose one of those, or another `plugin_version`.")
    if declared.device_type and declared.version < releases.DEVICE_TYPE_SINCE:
        cause = f"this option needs plugin {version_text(releases.DEVICE_TYPE_SINCE)}"
        yield InvalidInput(cause, where=locate(["device_type"]), remedy="Remove it, or raise `plugin_version`.")
    if not declared.shares_dynamically:
        return
    if declared.scheduler is None:
        yield InvalidInput(
            f"{DYNAMIC_SMLU} needs a scheduler extender to choose each pod's card, and none is declared",
            where=locate(["mode"]),
            remedy="Install HAMi and add `scheduler: {name: hami, version: 2.7.0}`; for another, `{name: other}`.",
        )
    if declared.hami is None:
        return
    unit = 0 if declared.has_older_hami else HAMI_UNIT_MIB
    if declared.memory_unit_mib != unit:
        yield InvalidInput(
            f"HAMi {version_text(declared.hami)} counts one vmemory as {unit_text(unit)}, "
            f"and the plugin would count it as {unit_text(declared.memory_unit_mib)}",
            where=locate(["memory_unit_mib"]),
            remedy=f"Remove it, or make it {unit}.",
        )
    if declared.hami >= HAMI_RESPELT_SINCE and declared.is_public:
        yield InvalidInput(
            MISSPELLING,
            where=locate(["scheduler", "version"]),
            remedy="Use HAMi 2.7.0. If your plugin is a build that reads the new spelling, "
            f"say so with a suffix: `plugin_version: {version_text(declared.version)}-patched`.",
        )


def missing_mode(mode: str, version: Version) -> str | None:
    modes = releases.modes_of(version)
    if mode in modes:
        return None
    first, gone = releases.MODES[mode]
    when = f"was removed in {version_text(gone)}" if gone and version >= gone else f"needs {version_text(first)}"
    return f"plugin {version_text(version)} has no mode {mode}, which {when}; it has {', '.join(modes) or 'none'}"


def warnings(declared: MluOptions) -> Iterator[str]:
    if declared.present and not declared.is_public:
        newest = releases.NEWEST_KNOWN
        basis = f"{version_text(newest)}'s" if declared.version > newest else "its changelog's"
        yield (
            f"The source of plugin {declared.plugin_version} is not public,"
            f" so farfleet assumes that its modes are {basis}."
        )
    if not declared.shares_dynamically:
        return
    if declared.hami is None:
        yield (
            f"farfleet cannot check your scheduler. It must count one vmemory as {unit_text(declared.memory_unit_mib)}."
        )
        return
    if declared.hami >= HAMI_RESPELT_SINCE:
        yield f"{MISSPELLING}. Make sure that your build reads the new spelling."
    if declared.hami > HAMI_NEWEST_KNOWN:
        yield f"HAMi {version_text(declared.hami)} is assumed to treat MLUs as {version_text(HAMI_NEWEST_KNOWN)} does."
    if declared.has_older_hami:
        yield f"Support for HAMi before {version_text(HAMI_VMLU_SINCE)} is based only on its guide. Try one pod first."


def unit_text(unit_mib: int) -> str:
    return f"{unit_mib} MiB" if unit_mib else "1% of a card's memory"


def guidance(declared: MluOptions) -> dict[str, Any]:
    """Return HAMi's Helm values, and a pod that gets a card or a share of one."""
    limits = {declared.count_resource: 1}
    values, unit = {}, None
    if declared.shares_dynamically:
        unit = declared.memory_unit_mib
        memory = max(1, SAMPLE_MEMORY_MIB // unit) if unit else SAMPLE_PERCENT
        shares = {declared.memory_resource: memory, declared.core_resource: SAMPLE_PERCENT}
        limits = limits | shares if declared.hami else shares
        if declared.hami:
            values = dict(zip(("mluResourceName", "mluResourceMem", "mluResourceCores"), limits, strict=True))
    container = {"name": "main", "image": "ubuntu:24.04", "command": ["sleep", "3600"], "resources": {"limits": limits}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "mlu-sample"}, "spec": {"containers": [container]}}
    return {"hami_values": values, "sample_pod": pod, "memory_unit_mib": unit}
