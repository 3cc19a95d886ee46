"""What the pages on running tasks share."""

import sys

from farfleet.simulator import SimulatedNode

# The clock and the seconds since the start, at the head of a line.
STAMP = r"(?<=^INFO: )[\d:.]+ +\+[\d.,e-]+ s"
ACTUAL = r"(?<=actual )[\d.,e-]+ s \([-+][\d.]+%\)"
TOOK = r"(?<= in )[\d.,]+ s$"
SUDO = """#!{python}
import sys
from farfleet.cli.main import main
from farfleet.simulator import SimulatedNode
assert sys.argv.pop(1) == "farfleet"
with SimulatedNode({node!r}).activate():
    main()
"""


def stand_in_for_this_machine(stage, gpus):
    """Make `sudo farfleet` work on a simulated node, which it takes for a real one."""
    node = SimulatedNode.create(stage.home / "node", gpus, systemd=False)
    sudo = stage.write(stage.home / "bin/sudo", SUDO.format(python=sys.executable, node=str(node.folder)))
    sudo.chmod(0o755)
    stage.environment["PATH"] = f"{sudo.parent}:{stage.environment['PATH']}"
