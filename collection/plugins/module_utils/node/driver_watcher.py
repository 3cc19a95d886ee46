"""What farfleet-driver.service runs: it restores the GPUs each time that a driver arrives.

It only looks at files. Each restore is a process of its own, so nothing keeps an old driver open or its library loaded.
"""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..core.host import Host
from ..system import driver_root
from ..transport import bundle

# Short, so that as a rule the layout is there before the Operator has validated the driver and started the plugin.
POLL_SECONDS = 1.0
# The toolkit comes after the driver, and a pod may end. A card that never recovers is not tried for ever.
RETRY_SECONDS = (5, 10, 20, 40, 60, 120, 300, 600)


@dataclass
class Watcher:
    restore: Callable[[], bool]
    # The identity of the driver that was seen last.
    driver: str | None = None
    _pauses: list[int] = field(default_factory=list)
    _due: float | None = None

    def look(self, driver: str | None, clock: Callable[[], float] = time.monotonic) -> None:
        if driver != self.driver:
            print("The driver has arrived." if driver else "The driver has gone.", flush=True)
            self.driver, self._pauses, self._due = driver, list(RETRY_SECONDS), clock() if driver else None
        if self._due is None or clock() < self._due:
            return
        self._due = None
        if self.restore():
            print("The GPUs are as recorded.", flush=True)
        elif self._pauses:
            print(f"Trying again in {self._pauses[0]} s.", flush=True)
            self._due = clock() + self._pauses.pop(0)
        else:
            print("Giving up until the driver starts again. Follow the errors above, and run site.yml.", flush=True)


def main(arguments: Sequence[str]) -> int:
    """The one argument, if given, is the identity of the driver under which the GPUs are already as recorded."""
    host = Host.local(read_only=True)
    watcher = Watcher(partial(_restore_in_new_process, host), next(iter(arguments), None))
    while root := driver_root.remembered(host):
        watcher.look(driver_root.identity(host, root))
        time.sleep(POLL_SECONDS)
    return 0


def _restore_in_new_process(host: Host) -> bool:
    command = [sys.executable, "-I", str(host.path(bundle.INSTALLED_AGENT)), "driver-arrived"]
    return not subprocess.run(command, check=False).returncode
