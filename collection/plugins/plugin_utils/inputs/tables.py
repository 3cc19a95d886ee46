"""The keys of a table of figures by model and size, such as `seconds` or `throughput`."""

import re
from collections.abc import Mapping
from typing import Any

ANY_MODEL = ""
# In a table by model, the key for all models that are not named.
OTHER_MODELS = "other"
# In a table of times by size, the key that makes it a start for guesses.
ROUGH = "rough"


def model_identity(key: str) -> str:
    """Normalise a model's name: `NVIDIA L40S` is `l40s`, and `H100 80GB` is `h100-80gb`."""
    return "-".join(re.split(r"[\s_-]+", key.strip().lower())).removeprefix("nvidia-")


def by_model(figures: Mapping[str, Any]) -> Mapping[str, Mapping[str, float]]:
    return figures if isinstance(next(iter(figures.values()), {}), dict) else {ANY_MODEL: figures}
