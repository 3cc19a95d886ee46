"""Switching MIG on and off, which may take a reset or a reboot. Only the mode read back counts as proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.caller import advice
from ...core.errors import FarfleetError
from ...core.steps import Disruption, OptIn, Policy
from ...hardware.gpu import driver, holders
from ...hardware.gpu.model import Gpu
from ...hardware.gpu.nvml_session import SESSION
from ...hardware.gpu.nvml_writer import Writer
from .changes import GpuStep

RESET_TIMEOUT = 180.0
DISPLAY_BLOCKS = (
    f"the kernel module {holders.DISPLAY_MODULE} is loaded, which blocks the reset (to do without a reboot, run"
    f" `modprobe -r {holders.DISPLAY_MODULE}`, then farfleet, then `modprobe {holders.DISPLAY_MODULE}`)"
)
GUEST_CANNOT_RESET = "the GPU is passed through to a virtual machine, which as a rule needs a reboot to reset it"


class ModePending(FarfleetError):
    kind = "mode_pending"


@dataclass(frozen=True)
class ModeStep(GpuStep):
    enabled: bool = False
    # Whether a change that stays pending may wait for a reboot.
    may_reboot: bool = False
    # The reboot comes after the last mode step, so that one reboot serves every GPU.
    is_last: bool = False

    def outcome(self, gpu: Gpu) -> Gpu:
        processes = gpu.processes if gpu.mig_enabled == self.enabled else ()
        return replace(gpu, mig_enabled=self.enabled, mig_pending=self.enabled, processes=processes)


def plan(gpu: Gpu, enabled: bool, policy: Policy, *, display_module: bool, node_work: Sequence[str]) -> list[ModeStep]:
    """`node_work` is what a reboot would end."""
    if gpu.mig_enabled == gpu.mig_pending == enabled:
        return []
    if gpu.mig_enabled == enabled:
        summary = f"cancel the pending switch of MIG to {on_off(not enabled)}"
        return [ModeStep("set_mode", str(gpu), summary, uuid=gpu.uuid, enabled=enabled)]
    step = _switch_step(gpu, enabled, policy)
    if gpu.resets_for_mode and display_module:
        return [_with_reboot(step, DISPLAY_BLOCKS, policy, node_work)]
    is_stuck = gpu.resets_for_mode and gpu.mig_pending == enabled
    may_only_reset = OptIn.GPU_RESET in policy.allow and OptIn.REBOOT not in policy.allow
    if is_stuck and gpu.passthrough and not may_only_reset:
        return [_with_reboot(step, f"the change is pending and {GUEST_CANNOT_RESET}", policy, node_work)]
    if is_stuck and OptIn.GPU_RESET in policy.allow:
        summary = f"{step.summary}, resetting this GPU if the change stays pending"
        return [replace(step, action="reset_gpu", summary=summary, needs=(*step.needs, OptIn.GPU_RESET))]
    return [step]


def _switch_step(gpu: Gpu, enabled: bool, policy: Policy) -> ModeStep:
    occupants = tuple(map(str, gpu.processes))
    return ModeStep(
        "set_mode",
        str(gpu),
        f"switch MIG {on_off(enabled)}",
        Disruption.GPU_RESET if gpu.resets_for_mode else Disruption.NONE,
        needs=(OptIn.DRAIN,) if occupants or policy.scheduler else (),
        reason=f"a job of the scheduler ({policy.scheduler}) may hold the card with no process on it",
        occupants=occupants,
        changes_devices=True,
        uuid=gpu.uuid,
        enabled=enabled,
        # Later cards forget their mode in a reset or a reboot, so neither can help them.
        may_reboot=gpu.resets_for_mode and OptIn.REBOOT in policy.allow,
    )


def _with_reboot(step: ModeStep, reason: str, policy: Policy, node_work: Sequence[str]) -> ModeStep:
    return replace(
        step,
        action="reboot",
        summary=f"{step.summary} with a reboot",
        disruption=Disruption.REBOOT,
        needs=(OptIn.REBOOT, OptIn.DRAIN) if node_work or policy.scheduler else (OptIn.REBOOT,),
        reason=reason,
        occupants=tuple(node_work),
        may_reboot=True,
    )


class Switch:
    """Switches GPUs' MIG modes, and remembers which GPUs it has reset."""

    def __init__(self, writer: Writer, policy: Policy) -> None:
        self._writer = writer
        self._policy = policy
        self.reset: list[str] = []

    def to(self, uuid: str, enabled: bool) -> ModePending | None:
        """Switch a GPU, resetting it if need be and allowed. Return the error to raise if that is not enough."""
        before = self._writer.gpu(uuid)
        if before.mig_enabled != enabled and before.all_processes:
            raise FarfleetError(
                f"it has come into use by {', '.join(map(str, before.all_processes))}, so its MIG mode was not changed",
                where=str(before),
                remedy="Let that work finish and run again.",
            )
        gpu, notes = self._writer.set_mode(uuid, enabled), []
        may_reset = gpu.resets_for_mode and OptIn.GPU_RESET in self._policy.allow
        if gpu.mig_enabled != enabled and may_reset and not gpu.all_processes:
            notes.append(self._reset(gpu))
            gpu = self._writer.gpu(uuid)
        return None if gpu.mig_enabled == gpu.mig_pending == enabled else self._pending(gpu, enabled, notes)

    def _reset(self, gpu: Gpu) -> str:
        """Return a note for the error message, in case the mode stays pending."""
        host = self._writer.host
        # The driver resets no GPU while NVML is open.
        SESSION.close()
        for _ in self._writer.attempts():
            try:
                host.run(driver.command(host, "nvidia-smi", "--gpu-reset", "-i", str(gpu.index)), timeout=RESET_TIMEOUT)
            except FarfleetError as error:
                cause = error.cause
            else:
                self.reset.append(str(gpu))
                return "a reset reported success and did not change the mode"
            if "in use" not in cause.lower():
                break
        return f"resetting this GPU alone failed, and farfleet resets no others ({cause})"

    def _pending(self, gpu: Gpu, enabled: bool, notes: list[str]) -> ModePending:
        host = self._writer.host
        if not gpu.resets_for_mode:
            display = f"; the kernel module {holders.DISPLAY_MODULE} is loaded" * holders.display_module_loaded(host)
            pause = advice(playbook=", or list it in `pause_services`", command=", and give the command again")
            return ModePending(
                f"the driver refuses to switch MIG {on_off(enabled)}: {holders.describe(host, gpu)}{display}",
                where=str(gpu),
                remedy=f"Stop what holds the GPU{pause}. A reset or a reboot would not help,"
                " because this card then forgets its MIG mode.",
            )
        notes = [
            *notes,
            *([DISPLAY_BLOCKS] if holders.display_module_loaded(host) else []),
            *([GUEST_CANNOT_RESET] if gpu.passthrough else []),
            holders.describe(host, gpu),
        ]
        missing = [opt_in.value for opt_in in (OptIn.GPU_RESET, OptIn.REBOOT) if opt_in not in self._policy.allow]
        escalate = (
            f"add {' or '.join(missing)} to `allow` (`farfleet_allow` for the roles)"
            if missing
            else f"drain the node, run `nvidia-smi -i {gpu.index} -mig {int(enabled)}` and reboot"
        )
        reset = " With `--allow gpu_reset`, `farfleet run` may reset the GPU." * (OptIn.GPU_RESET.value in missing)
        return ModePending(
            f"the switch of MIG to {on_off(enabled)} stays pending: {'; '.join(notes)}",
            where=str(gpu),
            remedy=advice(
                playbook=f"Stop what holds the GPU or list it in `pause_services`, or {escalate}.",
                command=f"Stop what holds the GPU, or reboot the node, and give the command again.{reset}",
            ),
        )


def on_off(enabled: bool) -> str:
    return "on" if enabled else "off"
