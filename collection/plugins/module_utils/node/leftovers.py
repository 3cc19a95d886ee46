"""Names what a node restores at boot although nothing declares it any more, and its damaged workloads."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from ..core.errors import FarfleetError
from ..core.host import Host
from ..core.outcome import Preview
from ..core.store import STATE_DIR
from ..registry import CONCERNS
from ..transport.survey import SurveyRequest

# By concern, its state file and what that brings back. A concern's code is loaded only if the file is there.
RESTORED = {
    "cpusets": ("cpusets", "its CPU partitions are"),
    "runtime": ("cdi", "its CDI specification is"),
    "mlu": ("mlu", "the cards' sMLU mode is"),
    "scheduler_config": ("scheduler_config", "its file is"),
}


def describe(host: Host, asked: SurveyRequest, previews: Mapping[str, Preview]) -> tuple[str, ...]:
    """A record that cannot be read is reported by whatever needs it."""
    found: list[str] = []
    for name, (file, what) in RESTORED.items():
        is_dropped = name not in previews and name not in asked.left_out and host.exists(f"{STATE_DIR}/{file}.json")
        with suppress(FarfleetError, OSError):
            if is_dropped and CONCERNS[name].boot_resources(host):
                found.append(
                    f"`{CONCERNS[name].variable}` is no longer declared, but {what} still restored at every boot."
                    " Declare it again, with `state: absent` if you want it undone."
                )
    if host.exists(f"{STATE_DIR}/gpus.json"):
        with suppress(FarfleetError, OSError):
            found += _gpus(host, asked, previews)
    if host.exists(f"{STATE_DIR}/workloads.json") or host.exists(f"{STATE_DIR}/batches"):
        told = {str(each.failure) for each in previews.values()}
        with suppress(FarfleetError, OSError):
            found.extend(each for each in _damaged_workloads(host) if each not in told)
    return tuple(found)


def _damaged_workloads(host: Host) -> Iterator[str]:
    """Nothing else reads the files of a workload that is not the declared one."""
    from ..concerns.reconcile import stored_shares

    if host.exists(f"{STATE_DIR}/batches"):
        from ..concerns.reconcile.runner import damage

        yield from (str(batch.damage) for batch in damage.inspected(host) if batch.damage)
    yield from stored_shares.damage(host)


def _gpus(host: Host, asked: SurveyRequest, previews: Mapping[str, Preview]) -> Iterator[str]:
    from ..concerns.mig import undeclared  # These load pynvml, which a node without GPUs can do without.
    from ..hardware.gpu import nvml, records

    stored = records.load(host)
    # Those that this run releases, or gives to another owner, are accounted for.
    owning = [previews[name] for name in ("mig", "reconcile") if name in previews]
    described = (gpu for preview in owning for gpu in preview.values.get("gpus", ()))
    moving = {gpu["uuid"] for gpu in described if gpu["uuid"] in stored and gpu["owner"] != stored[gpu["uuid"]].owner}
    of_mig = {uuid for uuid, record in stored.items() if record.owner == records.MIG_OWNER}
    declared = {
        *moving,
        # The step that forgets a card which has left the node names it by its UUID.
        *(step.target for preview in owning for step in preview.steps if step.action == "release"),
        *_left_to_mig(of_mig, asked, previews),
        *_planned(host, stored.keys() - of_mig, asked, previews),
    }
    left = {uuid: record for uuid, record in stored.items() if uuid not in declared}
    for owner in sorted({record.owner for record in left.values() if record.held and record.boot}):
        yield f"{owner} is no longer declared, but its batch is resumed at every boot. `farfleet cancel` ends it."
    if any(record.boot for record in left.values()):
        try:
            snapshot = nvml.observe(host)
        except FarfleetError:
            yield from undeclared.warnings(left, ())
        else:
            yield from undeclared.warnings(undeclared.dropped_gpus(left, snapshot, ()), snapshot.gpus)


def _left_to_mig(owned: Collection[str], asked: SurveyRequest, previews: Mapping[str, Preview]) -> Collection[str]:
    """A `farfleet_mig` that is present warns of its own dropped GPUs."""
    if "mig" not in previews:
        return owned if "mig" in asked.left_out else ()
    is_absent = any(each.name == "mig" and each.options.get("state") == "absent" for each in asked.requests)
    return () if is_absent and not previews["mig"].failure else owned


def _planned(
    host: Host, owned: Collection[str], asked: SurveyRequest, previews: Mapping[str, Preview]
) -> Collection[str]:
    """Return the GPUs of the declared workload. Where that is not known, any workload's may be."""
    request = next((each for each in asked.requests if each.name == "reconcile"), None)
    if "reconcile" in asked.left_out or (request and previews["reconcile"].failure):
        return owned
    if request is None or "release" in request.options:
        return ()
    from ..concerns.reconcile import stored_shares

    share = stored_shares.in_force(host, request.options)
    return [str(gpu.uuid) for gpu in share.gpus] if share else ()
