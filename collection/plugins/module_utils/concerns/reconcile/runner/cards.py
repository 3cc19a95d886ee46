"""Creates and destroys instances for the runner, in threads so that no task is delayed, one at a time on each GPU."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from ....core.errors import FarfleetError, InvalidInput
from ....core.host import Host
from ....core.steps import Policy, Step
from ....hardware.gpu import names
from ....hardware.gpu.model import WHOLE, Gpu, InstanceShape, Placement
from ....hardware.gpu.nvml import InUse, Reader
from ....hardware.gpu.nvml_session import SESSION
from ....hardware.gpu.nvml_writer import DEFAULT_BUSY_TIMEOUT, Writer
from ....system.pause import PausedServices
from ...mig.mode import ModePending, Switch
from ..plans.estimates import Size
from ..plans.plan import Place
from .events import CREATE
from .schedule import Operation

FOR_EVER = float("inf")
# Used where services can be paused: they do not release an instance by themselves, so a long wait gains nothing.
BRIEF_BUSY_TIMEOUT = 0.5


class NodeLock:
    """The node's lock, held while any of this process's threads changes a GPU."""

    def __init__(self, host: Host) -> None:
        self._host, self._mutex, self._taken, self._holders = host, threading.Lock(), ExitStack(), 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._mutex:
            if not self._holders:
                self._taken.enter_context(self._host.lock(FOR_EVER))
            self._holders += 1
        try:
            yield
        finally:
            with self._mutex:
                self._holders -= 1
                if not self._holders:
                    self._taken.close()


class GpuWorker:
    """A GPU that is used whole is never opened for writing."""

    def __init__(self, host: Host, uuid: str, handles: ExitStack) -> None:
        self.uuid, self._host, self._handles = uuid, host, handles
        # Each instance's device; None where it has no single one, as after a kill halfway through making it.
        self.instances: dict[Place, str | None] = {}
        # The devices that the CDI specification has listed ever since they were made.
        self.published: set[str | None] = set()
        self.operation: Operation | None = None
        # When each operation has failed, since it last succeeded.
        self.failures: dict[Operation, list[float]] = {}
        self.retry_at = 0.0
        self._opened: tuple[Writer, Gpu] | None = None

    def device(self, place: Place) -> str | None:
        return self.uuid if place.profile == WHOLE else self.instances.get(place)

    def canonical(self, place: Place) -> Place:
        """Spell a place as the driver does now: a plan may have been made while MIG was off."""
        return place if place.profile == WHOLE else self._place(self._placement(place))

    def spellings(self, sizes: Iterable[Size]) -> dict[str, str]:
        """Return the driver's name for each profile that it has."""
        found = {}
        for size in sizes:
            with suppress(InvalidInput):
                found[size.profile] = self.canonical(Place(self.uuid, size.profile, size.starts[0], size.span)).profile
        return found

    def fault(self) -> FarfleetError | None:
        """Return why the card does not answer, if it fails to twice."""
        fault = None
        for _ in range(2):
            try:
                Reader(self._host).gpu(self.uuid)
                return None
            except FarfleetError as error:
                fault = error
        return fault

    def perform(self, operation: Operation, pause_services: Sequence[str]) -> tuple[float, float]:
        """Return when it began and ended. Hold the node's lock."""
        writer, placement = self._open()[0], self._placement(operation.place)
        writer.busy_timeout = BRIEF_BUSY_TIMEOUT if pause_services else DEFAULT_BUSY_TIMEOUT
        # A remade device may get its old UUID, which a specification made meanwhile does not list.
        self.published.discard(self.instances.get(operation.place))
        self._pausing_if_held(self._require_mig, pause_services)
        began = time.time()
        try:
            if operation.action == CREATE:
                self._pausing_if_held(
                    partial(writer.create_instance, self.uuid, placement),
                    pause_services,
                    again=partial(self._complete, writer, placement),
                )
                self._remember(writer.gpu(self.uuid))
            else:
                self._pausing_if_held(partial(writer.destroy_instance, self.uuid, placement), pause_services)
                self.instances = {place: each for place, each in self.instances.items() if place != operation.place}
        except FarfleetError:
            self._remember(writer.gpu(self.uuid))
            raise
        return began, time.time()

    def _require_mig(self) -> None:
        """A reboot turns MIG off on some cards, and a node without systemd has no boot unit to turn it on again."""
        writer, gpu = self._open()
        if not gpu.mig_enabled:
            if pending := Switch(writer, Policy()).to(self.uuid, True):
                raise pending
            self._opened = writer, replace(gpu, mig_enabled=True)

    def _complete(self, writer: Writer, placement: Placement) -> None:
        """Go on with a creation, which may have got as far as an instance without its device."""
        if any(each.placement.identity == placement.identity for each in writer.gpu(self.uuid).instances):
            writer.create_device(self.uuid, placement, placement.profile.compute_slices)
        else:
            writer.create_instance(self.uuid, placement)

    def _pausing_if_held(
        self, change: Callable[[], None], services: Sequence[str], again: Callable[[], None] | None = None
    ) -> None:
        """If something holds the GPU, try once more with the services paused."""
        try:
            change()
        except (InUse, ModePending):
            if not services:
                raise
            paused = PausedServices(self._host, services)
            steps = paused.plan(paused.observe(), [Step("repartition", self.uuid, "", changes_devices=True)])
            with paused.guard(steps):
                (again or change)()

    def _open(self) -> tuple[Writer, Gpu]:
        if self._opened is None:
            writer = Writer(self._host)
            self._handles.enter_context(SESSION.kept_open())
            self._opened = writer, writer.gpu(self.uuid)
            self._remember(self._opened[1])
        return self._opened

    def _remember(self, gpu: Gpu) -> None:
        self.instances = {
            self._place(each.placement): each.devices[0].uuid
            if each.shape == InstanceShape.whole(each.placement)
            else None
            for each in gpu.instances
        }

    def _placement(self, place: Place) -> Placement:
        return names.parse_placement(self._open()[1].model, str(place))[0]

    def _place(self, placement: Placement) -> Place:
        return Place(self.uuid, placement.profile.name, placement.start, placement.profile.memory_slices)
