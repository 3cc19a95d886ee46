import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pynvml
import pytest

from farfleet.simulator import SimulatedNode


@pytest.fixture
def start(tmp_path):
    """Create a node and activate it, with NVML initialised unless `init` is false."""
    numbers = count()
    with ExitStack() as stack:

        def start_node(*gpus, init=True, **options):
            node = SimulatedNode.create(tmp_path / f"node {next(numbers)}", gpus, **options)
            stack.enter_context(node.activate())
            if init:
                pynvml.nvmlInit()
            return node

        yield start_node


@pytest.fixture
def spawn():
    """Start code in a node's Python, with NVML initialised and `card` the first GPU."""
    prelude = (
        f"import sys; sys.path.append({str(Path(pynvml.__file__).parent)!r})\n"
        "from pynvml import *; nvmlInit(); card = nvmlDeviceGetHandleByIndex(0)\n"
    )
    return lambda node, code: subprocess.Popen([node.python, "-I", "-c", prelude + code])
