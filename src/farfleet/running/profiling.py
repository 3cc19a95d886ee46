"""Times tasks on this machine's GPUs by running them on each size, and gives them the times to plan with."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.speedups import is_impossible
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import learning, progress, timings
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch, node_key
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.known_times import (
    KnownTimes,
    NodeTimes,
    trial_spec,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.trials import (
    Wanted,
    cost_in_words,
    wanted_trials,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import needs_trials
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import spoken

from .cards import Card
from .session import Session
from .taskfile import TaskFile


def known_times(store: Host, source: TaskFile, batches: Iterable[Batch] = ()) -> KnownTimes:
    """The finished tasks of any of `batches` that is still open count too."""
    node = NodeTimes(node_key(store), timings.load(store).tasks, learning.known(store, batches))
    return KnownTimes(source.tasks, [node], source.spec_of)


def profile(
    session: Session, source: TaskFile, tasks: Sequence[Task], *, again: bool = False, every_size: bool = False
) -> set[str]:
    """Measure what the cache lacks, on one GPU of each model, and return the names of the tasks that were tried.

    With `every_size`, time the instances that no task is tried on too.
    """
    cards = {card.model.key: card for card in reversed(session.cards)}.values()
    known = known_times(session.store, source)
    wanted = wanted_trials(known, tasks, (card.model for card in cards), again=again)
    untimed = {card: _untimed(session, card, again=again) if every_size else [] for card in cards}
    if not wanted and not any(untimed.values()):
        return set()
    if session.batch.progress.is_open:
        raise Refused(
            "a run that was cut off has yet to finish, and profiling needs the GPU to itself",
            where=str(session),
            remedy="Resume it with the same task file, or end it with `farfleet cancel`.",
        )
    if wanted:
        way_out = "" if every_size else ". With --no-profile the tasks start at once, from guesses"
        session.narrator.info(f"Profiling: {cost_in_words(known, wanted)}{way_out}")
    session.pause("profile")
    repeat = "give the same command again" if session.is_simulated else "run `farfleet profile --again`"
    for card in (each for each in cards if each.model in wanted or untimed[each]):
        trials = {task.name: (trial_spec(task, source.spec_of), sizes) for task, sizes in wanted.get(card.model, ())}
        session.execute(*timings.trials(replace(card.gpu, model=card.model), trials, untimed[card], session.settings))
        for doubt in timings.doubts(session.batch, repeat):
            session.narrator.warning(doubt)
        # A size that was not tried must not pass for one that failed.
        if session.batch.progress.with_status(progress.CANCELLED):
            remedy = "Give the command again. It does not repeat the trials that had finished."
            raise FarfleetError("profiling was cancelled", remedy=remedy)
    for doubt in _faster_than_before(wanted, known, known_times(session.store, source)):
        session.narrator.warning(f"{doubt} If it only resumed from a checkpoint, remove that and {repeat}.")
    return {task.name for trials in wanted.values() for task, _ in trials}


def with_times(session: Session, source: TaskFile, tasks: Sequence[Task], *, may_profile: bool) -> list[Task]:
    """Return the tasks with times to plan by. One that was profiled and failed on every size is left out."""
    # On whole cards the order makes no difference, so nothing is run just to time it.
    is_profiled = may_profile and not session.is_whole
    tried = profile(session, source, list(filter(needs_trials, tasks))) if is_profiled else set()
    known, models = known_times(session.store, source, [session.batch]), [card.model for card in session.cards]
    broken = {task.name for task in tasks if task.name in tried and not known.has_trial_times(task, models)}
    for name in sorted(broken):
        session.narrator.error(f"Task {name} failed on every size, and is left out")
    estimated = known.estimated(
        [replace(gpu, model=model) for gpu, model in zip(session.pool_gpus(), models, strict=True)]
    )
    return [estimated[task.name] for task in tasks if task.name not in broken]


def _faster_than_before(wanted: Wanted, before: KnownTimes, after: KnownTimes) -> Iterator[str]:
    """Even a first trial may find its work done. Its time is kept, as the program or the card may be faster."""
    measured = before.measured()
    for at, (model, trials) in enumerate(wanted.items()):
        done = list(wanted)[:at]
        for task, (first, *_) in trials:
            tables = {**measured.get(task.name, {}), **{each.key: after.tried(task, each.key) for each in done}}
            old = [(name, took) for table in tables.values() for name, took in table.items() if took]
            if (new := after.tried(task, model.key).get(first)) and is_impossible(first, new, old):
                yield (
                    f"Task {task.name} now takes {spoken(new)} on {first}, and took {spoken(old[0][1])} on {old[0][0]}"
                    " before."
                )


def _untimed(session: Session, card: Card, *, again: bool) -> list[str]:
    plain = (each.name for each in card.model.profiles if each.is_plain)
    return [name for name in plain if again or name not in session.delays(card)]
