"""The `--gpus MODEL:N,...` option."""

from __future__ import annotations

import re

from ...module_utils.errors import InvalidInput
from ...module_utils.mig.catalogue import MODELS
from ..manifest import model_identity
from ..schemas import suggest
from .inputs import MAX_GPUS, PoolGpu

OFFLINE = "offline"


def parse_gpu_list(text: str) -> tuple[PoolGpu, ...]:
    """Return empty GPUs, numbered from 0 on a node called `offline`. `MODEL` alone is one GPU."""
    known = {model_identity(key): model for key, model in MODELS.items()}
    gpus: list[PoolGpu] = []
    for entry in text.split(","):
        parts = re.fullmatch(r"\s*([^:\s][^:]*?)\s*(?::\s*0*([1-9][0-9]{0,8})\s*)?", entry)
        if not parts:
            remedy = "Write a model and a count of at least 1, such as H100-80GB:8,A30:2."
            raise InvalidInput(f"{entry!r:.80} is not MODEL:N", where="--gpus", remedy=remedy)
        model, count = known.get(model_identity(parts[1])), int(parts[2] or 1)
        if model is None:
            raise InvalidInput(
                f"{parts[1]!r:.80} is not a known model", where="--gpus", remedy=suggest(parts[1], MODELS)
            )
        if len(gpus) + count > MAX_GPUS:
            raise InvalidInput(f"this is over the limit of {MAX_GPUS:,} GPUs", where="--gpus", remedy="Split the pool.")
        gpus += [PoolGpu(OFFLINE, len(gpus) + at, model) for at in range(count)]
    return tuple(gpus)
