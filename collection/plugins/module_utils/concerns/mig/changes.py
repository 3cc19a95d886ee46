"""The steps from a GPU's instances to the wanted ones, and the GPU that results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ...core.steps import Disruption, OptIn, Policy, Step
from ...hardware.gpu.model import Gpu, Instance, InstanceShape, MigDevice, Placement
from ...hardware.gpu.nvml_writer import Writer
from .layouts import lost_devices


@dataclass(frozen=True)
class GpuStep(Step):
    uuid: str = ""

    def outcome(self, gpu: Gpu) -> Gpu:
        return gpu


@dataclass(frozen=True)
class _Placed:
    """A base class of its own, because a field without a default must come before Step's fields."""

    placement: Placement


@dataclass(frozen=True)
class InstanceStep(GpuStep, _Placed):
    """Makes or destroys a GPU instance, or one device in an instance that stays."""

    lost: tuple[MigDevice, ...] = ()
    added: tuple[int, ...] = ()

    def take(self, writer: Writer) -> None:
        if self.action == "destroy_instance":
            writer.destroy_instance(self.uuid, self.placement)
        elif self.action == "destroy_device":
            writer.destroy_device(self.uuid, self.placement, *self.lost)
        elif self.action == "create_instance":
            writer.create_instance(self.uuid, self.placement, self.added)
        else:
            writer.create_device(self.uuid, self.placement, *self.added)

    def outcome(self, gpu: Gpu) -> Gpu:
        by_start = {instance.placement.start: instance for instance in gpu.instances}
        instance = by_start.pop(self.placement.start, Instance(self.placement, None, ()))
        if self.action != "destroy_instance":
            lost = {device.id for device in self.lost}
            kept = [device for device in instance.devices if device.id not in lost]
            made = [MigDevice(instance.placement.profile.device_name(size), None, size, None) for size in self.added]
            by_start[self.placement.start] = replace(instance, devices=(*kept, *made))
        return replace(gpu, instances=tuple(by_start[start] for start in sorted(by_start)))


def after_steps(gpus: Iterable[Gpu], steps: Iterable[Step]) -> list[Gpu]:
    """Return the GPUs as they will be once the steps are taken."""
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    for step in steps:
        if isinstance(step, GpuStep) and step.uuid in by_uuid:
            by_uuid[step.uuid] = step.outcome(by_uuid[step.uuid])
    return list(by_uuid.values())


def instance_steps(gpu: Gpu, shapes: Sequence[InstanceShape], policy: Policy) -> list[InstanceStep]:
    """Destroy what is in the way, then make what is missing. What is already right takes no step."""
    wanted = {shape.placement.identity: shape for shape in shapes}
    destroying: list[InstanceStep] = []
    creating: list[InstanceStep] = []
    for instance in gpu.instances:
        shape = wanted.pop(instance.placement.identity, None)
        if shape is None:
            destroying.append(_destroy(gpu, instance, None, policy))
            continue
        lost = lost_devices(instance, shape.sizes)
        destroying += [_destroy(gpu, instance, device, policy) for device in lost]
        kept = Counter(device.compute_slices for device in instance.devices if device not in lost)
        # The driver places devices within an instance, and finds room for all only if the largest come first.
        missing = sorted((Counter(shape.sizes) - kept).elements(), reverse=True)
        creating += [_add_device(gpu, instance.placement, size) for size in missing]
    return destroying + creating + [_create(gpu, shape) for shape in wanted.values()]


def _destroy(gpu: Gpu, instance: Instance, device: MigDevice | None, policy: Policy) -> InstanceStep:
    lost = (device,) if device else instance.devices
    occupants = tuple(str(process) for each in lost for process in each.processes)
    return InstanceStep(
        instance.placement,
        "destroy_device" if device else "destroy_instance",
        str(gpu),
        f"destroy device {device.name} in {instance.placement}" if device else f"destroy {instance.placement}",
        Disruption.INSTANCE_LOSS,
        needs=(OptIn.DRAIN,) if occupants or policy.scheduler else (),
        reason=f"a job of the scheduler ({policy.scheduler}) may hold it with no process on it",
        occupants=occupants,
        changes_devices=True,
        uuid=gpu.uuid,
        lost=lost,
    )


def _create(gpu: Gpu, shape: InstanceShape) -> InstanceStep:
    placement = shape.placement
    devices = ", ".join(map(placement.profile.device_name, shape.sizes)) or "no device"
    summary = f"create {placement}" + ("" if shape == InstanceShape.whole(placement) else f" with {devices}")
    return InstanceStep(
        placement, "create_instance", str(gpu), summary, changes_devices=True, uuid=gpu.uuid, added=shape.sizes
    )


def _add_device(gpu: Gpu, placement: Placement, size: int) -> InstanceStep:
    summary = f"create device {placement.profile.device_name(size)} in {placement}"
    return InstanceStep(
        placement, "create_device", str(gpu), summary, changes_devices=True, uuid=gpu.uuid, added=(size,)
    )
