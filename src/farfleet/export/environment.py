"""Gives each `env` value a key, under which the user supplies it apart from the export."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import some

from .names import safe_name
from .planned import Work

# The submitter's shell has values of its own for these, or acts on them. `ff_` starts the script's own variables.
_AMBIENT = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|TZ|TERM|TMPDIR|PWD|OLDPWD|HOSTNAME|IFS|ENV|CDPATH|PS[1-4]|OPT(IND|ARG)"
    r"|PPID|E?UID|RANDOM|SECONDS|LINENO|SHLVL|_|(LC|LD|XDG|BASH|SLURM|SBATCH|SQUEUE|ff)_.*"
)


@dataclass(frozen=True)
class Environment:
    # By the name of a task or service: each variable's key.
    keys: Mapping[str, Mapping[str, str]]
    values: Mapping[str, str] = field(repr=False)
    # The variables that were left out, because the scheduler or the export sets them.
    dropped: tuple[str, ...]

    @classmethod
    def of(cls, works: Sequence[Work], reserved: Collection[str]) -> "Environment":
        """A key is the variable's name. Where the values differ, each task or service has a key of its own."""
        users: dict[str, list[Work]] = defaultdict(list)
        for work in sorted(works, key=lambda each: each.name):
            for variable in work.env:
                users[variable].append(work)
        keys: dict[str, dict[str, str]] = {work.name: {} for work in works}
        values: dict[str, str] = {}
        for variable in sorted(users.keys() - reserved):
            differs = len({work.env[variable] for work in users[variable]}) > 1
            for sharing in [[work] for work in users[variable]] if differs else [users[variable]]:
                key = variable
                if differs or _AMBIENT.fullmatch(variable):
                    key += "__" + (safe_name(sharing[0].name).replace("-", "_") if differs else "all")
                    while key in users or key in values:
                        key += "_"
                values[key] = sharing[0].env[variable]
                for work in sharing:
                    keys[work.name][variable] = key
        return cls(keys, values, tuple(sorted(users.keys() & reserved)))

    @property
    def listed(self) -> str:
        return some(list(self.values), 8)

    def warnings(self) -> Iterator[str]:
        if self.dropped:
            yield f"{', '.join(self.dropped)} in `env` is left out: it is set from the device or from `capabilities`."
