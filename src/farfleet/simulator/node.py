"""A simulated node, as tests and the demo drive it."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from . import driver, faults, interpreter, layouts, machine, processes, setup, startup
from .codes import Code
from .setup import GpuSpec
from .state import Fault, Gpu, Process, State, Store, is_real_host, next_serial


class Call(NamedTuple):
    """An attempt to change the node. `result` is an NVML code's name, such as SUCCESS or IN_USE, or KILLED."""

    function: str
    gpu: int | None
    target: str
    result: str


class MigDevice(NamedTuple):
    name: str
    placement: str
    uuid: str
    gpu_instance_id: int
    compute_instance_id: int


class SimulatedNode:
    """Opens the node kept in `folder`. Its methods bypass NVML: they are not logged, and no fault strikes them."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.store = Store(self.folder)
        self.root = Path(self.store.read()["root"])
        self.python = self.folder / "bin/python"

    @classmethod
    def create(
        cls,
        folder: str | Path,
        gpus: Sequence[str | GpuSpec] = (),
        programs: Sequence[str] = (),
        *,
        numa_nodes: int = 2,
        cores: int = 8,
        threads: int = 2,
        base_python: str | Path | None = None,
        systemd: bool = True,
        real_host: bool = False,
        seed: str | None = None,
        **options: Any,
    ) -> SimulatedNode:
        """Make a node in a new or empty folder. `cores` counts those of one NUMA node; for `options` see Options.

        On a `real_host`, such as a virtual machine, only NVML and nvidia-smi are stood in: the root is `/`.
        """
        folder = Path(folder).absolute()
        if folder.exists() and any(folder.iterdir()):
            raise FileExistsError(f"{folder} is not empty; open a node with SimulatedNode(folder)")
        root = Path("/") if real_host else folder / "root"
        cpus = [list(range(os.cpu_count() or 1))] if real_host else setup.numa_cpus(numa_nodes, cores, threads)
        state = setup.first_state(root, seed or str(folder), gpus, cpus, options)
        for name in programs:
            interpreter.require_program(name)
        interpreter.create(folder, root, str(base_python) if base_python else None)
        if not real_host:
            machine.write_hardware_files(state, threads)
            machine.write_capability_files(state)
        machine.load_boot_modules(state)
        own = [] if real_host else _install_system(root, with_systemd=systemd)
        if state["options"]["driver"] != "no_library":
            own.append("nvidia-smi")
        for name in dict.fromkeys((*own, *programs)):
            interpreter.add_program(folder, name)
        Store(folder).write(state)
        return cls(folder)

    @classmethod
    def at(cls, root: Path) -> SimulatedNode:
        """Open the node whose root a stand-in program was given."""
        return cls(sys.prefix if root == Path("/") else root.parent)

    def path(self, node_path: str) -> Path:
        return self.root / node_path.lstrip("/")

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that the node's processes run with."""
        search_path = startup.search_path(str(self.folder), str(self.root), os.environ.get("PATH", os.defpath))
        return {"FARFLEET_ROOT": str(self.root), "PATH": search_path}

    @contextmanager
    def activate(self) -> Iterator[SimulatedNode]:
        """Make this process one of the node's until the block ends. Children of sys.executable are the node's too."""
        from ._activation import activated  # Imported late, as it loads ctypes, which stand-in programs do not need.

        with activated(self.folder, self.python, self.environment):
            yield self

    def configure(self, **options: Any) -> None:
        with self.store.edit() as state:
            state["options"] = setup.with_options(state["options"], options)
            if "driver" in options:
                machine.load_boot_modules(state)
            machine.write_driver_files(state)

    def add_program(self, name: str) -> None:
        interpreter.add_program(self.folder, name)

    def remove_program(self, name: str) -> None:
        (self.folder / "bin" / name).unlink()

    # Cards

    def _gpu(self, index: int) -> Gpu:
        machine.notice_reboot(self.store)
        return self.store.read()["gpus"][index]

    @property
    def models(self) -> list[str]:
        return [gpu["model"] for gpu in self.store.read()["gpus"]]

    def gpu_uuid(self, gpu: int = 0) -> str:
        return self._gpu(gpu)["uuid"]

    def pci_address(self, gpu: int = 0) -> str:
        return self._gpu(gpu)["pci_address"]

    def minor(self, gpu: int = 0) -> int:
        return self._gpu(gpu)["minor"]

    def mode(self, gpu: int = 0) -> tuple[bool, bool]:
        """MIG mode: current and pending."""
        card = self._gpu(gpu)
        return bool(card["mode"]), bool(card["pending"])

    def set_mode(self, gpu: int, current: bool, pending: bool | None = None) -> None:
        with self.store.edit() as state:
            card = state["gpus"][gpu]
            driver.require_mig_support(card)
            card["mode"], card["pending"] = int(current), int(current if pending is None else pending)
            if not current:
                card["instances"] = []
            _end_stranded_work(state, card)

    def layout(self, gpu: int = 0) -> list[str]:
        """Such as ["4g.40gb@0", "3g.40gb@4:2c,1c"], from the lowest start."""
        card = self._gpu(gpu)
        return [layouts.describe(card, each) for each in sorted(card["instances"], key=lambda each: each["start"])]

    def set_layout(self, gpu: int, layout: Iterable[str]) -> None:
        """Turn MIG on and leave exactly these instances. Processes on removed instances end."""
        with self.store.edit() as state:
            layouts.build(state, state["gpus"][gpu], layout)
            _end_stranded_work(state, state["gpus"][gpu])
            machine.write_capability_files(state)

    def devices(self, gpu: int = 0) -> list[MigDevice]:
        """Return a card's MIG devices, in the order of their indices."""
        card, found = self._gpu(gpu), []
        for instance, compute in driver.mig_devices(card):
            profile = driver.profile_of(card, instance)
            name = profile.device_name(compute["profile"], profile.name)
            placement = driver.placement_name(card, instance)
            found.append(MigDevice(name, placement, compute["uuid"], instance["id"], compute["id"]))
        return found

    def uuids(self, gpu: int = 0) -> dict[str, str]:
        """MIG UUIDs by placement. In a split instance the key ends in the compute instance's id: 3g.40gb@4/1."""
        whole = self.layout(gpu)
        return {
            each.placement if each.placement in whole else f"{each.placement}/{each.compute_instance_id}": each.uuid
            for each in self.devices(gpu)
        }

    def lose(self, gpu: int, code: str = "GPU_IS_LOST", *, for_good: bool = False) -> None:
        """Let a card fall off the bus, by default until the next reboot. It then answers every call with `code`."""
        with self.store.edit() as state:
            state["gpus"][gpu].update({"lost": True, "lost_code": Code[code].value, "lost_for_good": for_good})

    def rearrange(self, order: Sequence[int], *, stays_on_bus: bool = False) -> None:
        """Keep only these cards, which get their indices in this order. A reboot is left to the caller.

        With `stays_on_bus`, the kernel still lists the others, as it does a card that the driver could not start.
        """
        with self.store.edit() as state:
            for card in state["gpus"]:
                if card["index"] not in order and not stays_on_bus:
                    shutil.rmtree(self.path(f"/sys/bus/pci/devices/{card['pci_address']}"))
            state["gpus"] = [state["gpus"][index] for index in order]
            for index, card in enumerate(state["gpus"]):
                card["index"] = index

    def plug_in(self, model: str, pci_address: str) -> None:
        """Put a new card in a slot, in place of any that is there. The cards are then numbered in the bus's order."""
        with self.store.edit() as state:
            state["gpus"] = [card for card in state["gpus"] if card["pci_address"] != pci_address.lower()]
            minor = min(set(range(len(state["gpus"]) + 1)) - {card["minor"] for card in state["gpus"]})
            setup.add_gpu(state, GpuSpec(model, pci_address=pci_address, minor=minor), len(state["gpus"]) + 1)
            machine.write_files(state["root"], machine.card_files(state, state["gpus"][-1]))
            state["gpus"].sort(key=lambda card: card["pci_address"])
            for index, card in enumerate(state["gpus"]):
                card["index"] = index

    # Work

    def occupy(
        self,
        gpu: int,
        device: str | None = None,
        *,
        name: str = "python3",
        pid: int | None = None,
        graphics: bool = False,
    ) -> int:
        """Start work on a MIG device (a key of `uuids`, or a UUID), or on a card with MIG off. Return its pid.

        Given the `pid` of a real process, the work lasts as long as that does.
        """
        choices = self.uuids(gpu) if self.mode(gpu)[0] else {"": self.gpu_uuid(gpu)}
        uuid = choices.get(device or "", device)
        if uuid is None or uuid not in choices.values():
            raise ValueError(f"GPU {gpu} has no device {device!r}; its MIG devices are {list(self.uuids(gpu))}")
        started = processes.start_time(pid) if pid else None
        if pid and started is None:
            raise ProcessLookupError(f"no real process has pid {pid}; leave `pid` out for a pretend one")
        return self._add_process(
            gpu,
            Process(
                pid=pid or 0,
                name=name,
                kind="graphics" if graphics else "compute",
                uuid=uuid,
                started=started,
                service=None,
            ),
        )

    def hold(self, gpu: int, name: str = "nv-hostengine", *, service: str | None = None, channel: bool = False) -> int:
        """Add a client that NVML does not list, and that blocks a mode change and a reset. Return its pid.

        With `service`, it holds the card only while that unit is active. With `channel`, it also blocks the
        card's first instance.
        """
        client = Process(pid=0, name=name, kind="client", uuid=self.gpu_uuid(gpu), started=None, service=service)
        if channel:
            client["kind"] = "sampler"
        return self._add_process(gpu, client)

    def _add_process(self, gpu: int, process: Process) -> int:
        with self.store.edit() as state:
            process["pid"] = process["pid"] or processes.FIRST_PRETEND_PID + next_serial(state)
            state["gpus"][gpu]["processes"].append(process)
            processes.publish(state, state["gpus"][gpu], process)
            processes.follow_services(state)
        return process["pid"]

    def release(self, pid: int | None = None) -> None:
        """Take one process or client off the cards, or all of them. No real process is signalled."""
        with self.store.edit() as state:
            for card in state["gpus"]:
                processes.remove(state, card, lambda process: pid in (None, process["pid"]))

    def pids(self, gpu: int = 0) -> list[int]:
        card = self._gpu(gpu)
        return [process["pid"] for process in processes.on(self.store.read(), card)]

    def set_service_active(self, unit: str, active: bool = True) -> None:
        """Set the marker that the systemctl stand-in keeps, with no unit file and no process."""
        marker = self.path(f"/run/simulator/active/{unit.removesuffix('.service')}.service")
        marker.parent.mkdir(parents=True, exist_ok=True)
        if active:
            marker.touch()
        else:
            marker.unlink(missing_ok=True)
        processes.follow_services(self.store.read())

    # Faults and calls

    def inject(
        self,
        outcome: str | int,
        *,
        call: str | None = None,
        nth: int = 1,
        times: int | None = 1,
        gpu: int | None = None,
        after: bool = False,
        while_active: str | None = None,
    ) -> None:
        """Make calls fail with an NVML code ("IN_USE", 19), or end their process with SIGKILL ("KILL").

        The fault strikes the `nth` mutating call from now, or the nth call of any kind whose name contains `call`,
        and `times` in a row (None: for ever). With `after`, the call takes effect first. With `while_active`,
        it strikes whenever that service is active.
        """
        from .nvml.library import FUNCTIONS

        if call and not any(call in function for function in (*FUNCTIONS, *faults.PROGRAM_CALLS)):
            raise ValueError(f"no simulated call has {call!r} in its name")
        if nth < 1 or (times is not None and times < 1):
            raise ValueError("`nth` and `times` count from 1")
        code = None if outcome == "KILL" else (Code[outcome] if isinstance(outcome, str) else Code(outcome)).value
        times = None if while_active else times
        fault = Fault(code=code, call=call, gpu=gpu, skip=nth - 1, times=times, after=after, while_active=while_active)
        with self.store.edit() as state:
            state["faults"].append(fault)

    def clear_faults(self) -> None:
        with self.store.edit() as state:
            state["faults"] = []

    def calls(self) -> list[Call]:
        """Every attempt to change a card, a kernel module or the power, oldest first."""
        log = self.folder / faults.LOG
        return [Call(*json.loads(line)) for line in log.read_text().splitlines()] if log.exists() else []

    def clear_calls(self) -> None:
        for log in (faults.LOG, faults.COLD_STARTS):
            (self.folder / log).unlink(missing_ok=True)

    @property
    def cold_starts(self) -> int:
        """How often NVML has had to bring the cards up since `clear_calls`, for lack of persistence mode."""
        log = self.folder / faults.COLD_STARTS
        return log.stat().st_size if log.exists() else 0

    # Kernel

    @property
    def modules(self) -> list[str]:
        return list(self.store.read()["modules"])

    def load_module(self, name: str) -> None:
        """Load an NVIDIA kernel module, now and at every boot."""
        with self.store.edit() as state:
            machine.load_module(state, name)
            state["boot_modules"] = list(state["modules"])

    @property
    def boots(self) -> int:
        """How often the node has rebooted."""
        return self.store.read()["boots"]

    def add_boot_hook(self, module: str) -> None:
        """Have `reboot` call the `power_cycle(root)` of a module of this package, before any unit starts."""
        with self.store.edit() as state:
            state["boot_hooks"] = list(dict.fromkeys((*state["boot_hooks"], module)))

    def reboot(self) -> list[str]:
        """Lose instances, processes and /run, take a new boot id, and start the enabled units. Return failed ones."""
        if is_real_host(self.store.read()):
            raise RuntimeError("this node is a real host: reboot the host itself, and its cards will follow")
        from . import cgroups, systemd

        had_systemd = self.path("/run/systemd/system").is_dir()
        with self.store.edit() as state:
            machine.power_cycle(state)
        with self.activate():
            for module in state["boot_hooks"]:
                import_module(f"{__package__}.{module}").power_cycle(self.root)
            cgroups.boot(self.root)
            failed = systemd.boot(self.root) if had_systemd else []
        processes.follow_services(self.store.read())
        return failed


def _install_system(root: Path, *, with_systemd: bool) -> list[str]:
    """Install the simulated system's files, and return the names of its programs."""
    from . import cgroups, systemd  # Slow to import for stand-in programs, which only open a node.

    cgroups.boot(root)
    if with_systemd:
        systemd.install(root)
    return ["modprobe", "rmmod", "reboot", *(("systemctl", "systemd-run") if with_systemd else ())]


def _end_stranded_work(state: State, gpu: Gpu) -> None:
    usable = processes.usable_devices(gpu)
    processes.remove(
        state, gpu, lambda process: process["kind"] not in processes.CLIENTS and process["uuid"] not in usable
    )
