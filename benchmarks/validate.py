"""Print the table of validation times in docs/scale.md: `python benchmarks/validate.py`."""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

HOSTS = 1000
GROUPS = 10
MODELS = (("H100-80GB", "3g.40gb", "1g.10gb"), ("A100-40GB", "3g.20gb", "1g.5gb"), ("H200", "3g.71gb", "1g.18gb"))


def declarations(number: int, group: str) -> dict[str, Any]:
    """Six concerns and the hardware. Labels and the node's name are templates, so they differ for every host."""
    model, large, small = MODELS[number % len(MODELS)]
    entries = [{"devices": [gpu], "profiles": {large: 1, small: 1 + number // 4**gpu % 4}} for gpu in range(5)]
    return {
        "farfleet_hardware": {"gpus": [{"model": model, "count": 8}]},
        "farfleet_mig": {"gpus": entries},
        "farfleet_reconcile": {"workload": "workload.yml", "pool": group},
        "farfleet_runtime": {"engine": "containerd", "default": True, "cdi": True},
        "farfleet_cpusets": {"partitions": [{"name": f"team{number}", "cores": 4, "near_gpu": number % 8}]},
        "farfleet_scheduler": {"name": "kubernetes", "node_name": "{{ inventory_hostname }}.example.com"},
        "farfleet_labels": {"labels": {"example.com/name": "{{ inventory_hostname | upper }}"}},
        "farfleet_allow": ["drain"],
    }


def write_repository(folder: Path, by_host: bool) -> None:
    def write(name: str, data: Any) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(yaml.safe_dump(data))

    groups = {f"rack{group}": range(group, HOSTS, GROUPS) for group in range(GROUPS)}
    write("inventory/hosts.yml", {name: {"hosts": {f"n{n}": None for n in hosts}} for name, hosts in groups.items()})
    tasks = [{"name": f"t{n}", "seconds": {"1g": 60 + n, "3g": 30 + n, "7g": 20 + n}} for n in range(1000)]
    write("workload.yml", {"version": 1, "tasks": tasks})
    for name, hosts in groups.items():
        write(f"inventory/group_vars/{name}.yml", declarations(hosts[0], name))
        for number in hosts if by_host else ():
            write(f"inventory/host_vars/n{number}.yml", declarations(number, name))


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    print(f"| {HOSTS:,} hosts | Seconds | CPU seconds |\n|---|---|---|")
    for title, by_host in ((f"Variables in {GROUPS} groups", False), ("A different file for every host", True)):
        with tempfile.TemporaryDirectory() as folder:
            write_repository(Path(folder), by_host)
            started, used = time.perf_counter(), cpu_seconds()
            command = [sys.executable, "-m", "farfleet", "validate", "."]
            summary = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
            if not summary.startswith(f"Checked {HOSTS:,} hosts") or " 0 unchecked" not in summary:
                sys.exit(summary)
            print(f"| {title} | {time.perf_counter() - started:.1f} | {cpu_seconds() - used:.1f} |")


if __name__ == "__main__":
    main()
