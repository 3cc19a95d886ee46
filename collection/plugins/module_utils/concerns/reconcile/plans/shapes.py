"""The shapes of a plan's parts, as a node stores them. See core/shapes.py."""

from ....core.shapes import Nullable

PLACE = (str, str, int, int)
INSTANCE = {
    "profile": str,
    "start": int,
    "span": int,
    **dict.fromkeys(("create_at", "ready_at", "destroy_at", "gone_at"), Nullable(float)),
    "tasks": [{"name": str, "start": float, "end": float}],
    "service?": Nullable(str),
}
GPU = {"node": str, "index": int, "model": str, "uuid": str, "slices": int, "instances": [INSTANCE]}
SHARE = {
    "workload": str,
    "inputs": str,
    "static": bool,
    "algorithm": str,
    "makespan": float,
    "lower_bound": float,
    "gap": float,
    "optimal": bool,
    "makespans": {str: Nullable(float)},
    "hosts": {str: {"basis": str, "hardware": str, "work?": str, "earlier?": {str: PLACE}}},
    "gpus": [GPU],
    "elsewhere?": {str: [str]},
}
