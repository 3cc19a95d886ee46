"""The GPUs that a command is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, NodeFault
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import nvml, selection
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu, GpuModel

_WITHOUT_GPU = "To try the command without a GPU, add `--simulate A30:1`."


@dataclass(frozen=True)
class Card:
    gpu: Gpu
    # It is used without MIG, and nothing on it is changed.
    is_whole: bool

    @property
    def model(self) -> GpuModel:
        return replace(self.gpu.model, profiles=()) if self.is_whole else self.gpu.model


def named(text: str) -> list[Gpu]:
    """Read `all`, or indices, UUIDs and PCI addresses with commas between them."""
    words = [word.strip() for word in text.split(",")]
    is_all = "all" in map(str.lower, words)
    if not all(words) or (is_all and len(words) > 1):
        remedy = "Write `all`, or indices, UUIDs or PCI addresses with commas between them, such as 0,1."
        raise InvalidInput(f"{text!r:.80} is not a list of GPUs", remedy=remedy)
    try:
        snapshot, devices = nvml.identify(Host.local(read_only=False)), "all" if is_all else words
    except nvml.NoDriver as error:
        error.remedy += f" {_WITHOUT_GPU}"
        raise
    if gpus := selection.select(snapshot, devices):
        return gpus
    raise NodeFault("this node has no GPU", remedy=f"Check what `nvidia-smi -L` lists. {_WITHOUT_GPU}")


def answering(uuids: Sequence[str]) -> list[Gpu]:
    return selection.answering(nvml.identify(Host.local(read_only=False)), uuids, must_exist=False)


def name_of(gpus: Sequence[Gpu]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {','.join(str(gpu.index) for gpu in gpus)}"
