"""The shapes of a batch's files. See core/shapes.py."""

from ....core.shapes import Nullable, Shape
from ..plans.shapes import GPU, PLACE

PROCESS = (int, int, str)
ATTEMPT = {
    **dict.fromkeys(("name", "token", "content", "device"), str),
    "place": PLACE,
    "supervisor": PROCESS,
    "started": float,
    "cpus": [int],
    "in_container": bool,
    "planned_seconds": float,
    "ended": Nullable(float),
}
RECORD = {
    **dict.fromkeys(("content", "spec", "reason"), str),
    **dict.fromkeys(("retries", "failures", "interruptions", "attempts"), int),
    "status": {"queued", "done", "failed", "cancelled"},
    "last": Nullable(ATTEMPT),
    "exit_code": Nullable(int),
}
SETTINGS = {
    "logs": str,
    "log_user": Nullable(str),
    "detached": bool,
    "profiling": bool,
    "partition": object,
    "pause_services": [str],
}
OUTCOME = {"at": float, "began?": float, "outcome": {"done", "failed", "interrupted"}, "exit_code?": int, "reason": str}
# By the `event` of a journal's line.
LINES: dict[str, Shape] = {
    "plan": {
        "id": str,
        "workload": str,
        "assignment": {"gpus": [GPU], "earlier": {str: PLACE}, "settings": SETTINGS},
        "records": {str: RECORD},
        "running": [ATTEMPT],
        "made": [PLACE],
        "runner": Nullable(PROCESS),
        "is_open": bool,
        "origin": Nullable(float),
    },
    "runner": {"at": float, "process": Nullable(PROCESS)},
    "create": {"place": PLACE},
    "changed": {"action": {"create", "destroy"}, "place": PLACE, "began": float, "at": float},
    "start": {"attempt": ATTEMPT},
    "end": {"name": str, **OUTCOME},
    "fail": {"names": [str], "reason": str},
    "cancel": {"names": [str]},
    "retry": {"names": [str]},
    "problem": {"text": str},
    "finish": {},
}
SPEC = {
    **dict.fromkeys(("image", "dir", "user"), Nullable(str)),
    "command": [str],
    "capabilities": [str],
    "env": {str: str},
    "script": str,
    "timeout": Nullable(float),
    "retries": int,
    "cpus": int,
    "login": str,
}
SIZE = {
    **dict.fromkeys(("span", "max_count"), int),
    "profile": str,
    "starts": [int],
    "create": float,
    "destroy": float,
}
ESTIMATES = {
    "tasks": {str: {"seconds": {str: {str: float}}, "is_guess": bool, "sweep": Nullable(str)}},
    "sizes": {str: [SIZE]},
}
