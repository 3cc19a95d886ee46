"""The machine that `farfleet run` and `farfleet profile` work on."""

from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import accounts
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu

from . import cards
from .taskfile import TaskFile, read_task_file


class Machine:
    """This machine, with its real GPUs. `simulation.py` has the other kind."""

    is_simulated = False

    def __init__(self) -> None:
        # Who runs the tasks that name no `user`.
        self.login = accounts.login_user(Host.local(read_only=True))

    def gpus(self, text: str) -> list[Gpu]:
        return cards.named(text)

    def tasks(self, path: Path) -> TaskFile:
        return read_task_file(path, self.login)
