"""The demand as lines of a manifest, as JSON, and as a sentence."""

import json
from collections.abc import Iterator

from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, printable

from .tally import Demand, LeftOut, Service
from .workloads import State

FORMAT_VERSION = 1
CAVEAT = "A manifest cannot tie a replica to a node, so a service with a comment may still leave pods waiting."


def entry_of(service: Service) -> dict[str, object]:
    return {"name": service.name, "replicas": service.replicas, "size": service.size}


def as_lines(demand: Demand) -> Iterator[str]:
    """Yield the items of `services`, with comments. They name no pod of a controller's, so they seldom change."""
    if any(each.caveats for each in demand.services):
        yield _comment(CAVEAT)
    for each in demand.services:
        yield from map(_comment, each.caveats)
        yield f"- {{name: {json.dumps(each.name)}, replicas: {each.replicas}, size: {each.size}}}"
    yield from map(_comment, remarks(demand))


def remarks(demand: Demand) -> list[str]:
    return [printable(text) for text in (*map(_left_out, demand.left_out), *demand.notes)]


def as_json(demand: Demand) -> str:
    services = [{**entry_of(each), "pods": each.pods, "caveats": each.caveats} for each in demand.services]
    left_out = [{**each.owner._asdict(), "pods": each.pods, "reason": each.reason} for each in demand.left_out]
    manifest = {"version": 1, "services": list(map(entry_of, demand.services))}
    document = {"manifest": manifest, "services": services, "left_out": left_out, "notes": demand.notes}
    return json.dumps({"version": FORMAT_VERSION, **document}, indent=1)


def headline(demand: Demand) -> str:
    services = demand.services
    replicas, left_out = sum(each.replicas for each in services), sum(len(each.pods) for each in demand.left_out)
    bound, waiting, suspended = (sum(each.pods[state] for each in services) for state in State)
    return (
        f"{counted(replicas, 'replica')} in {counted(len(services), 'service')}, for pods that are bound ({bound:,}),"
        f" waiting ({waiting:,}) or suspended ({suspended:,}). Left out: {counted(left_out, 'pod')}."
    )


def _left_out(left_out: LeftOut) -> str:
    count = len(left_out.pods)
    what = str(left_out.owner) if left_out.owner.kind == "Pod" else f"{counted(count, 'pod')} of {left_out.owner}"
    return f"Left out: {what}: {left_out.reason}."


def _comment(text: str) -> str:
    """A line break in a pod's text would end the comment."""
    return f"# {printable(text)}"
