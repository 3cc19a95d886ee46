"""What a declaration is read against: its host, that host's other variables, and the user's files."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...module_utils.core.errors import InvalidInput
from ...module_utils.core.steps import OptIn, Policy
from ...module_utils.hardware.gpu.model import GpuModel
from . import schemas
from .documents import Document, Place

# Options that say how to converge rather than what to.
POLICY_OPTIONS = ("allow", "lock_timeout")
PULL_MODE = "farfleet_pull_mode"
# A node that pulls cannot drain itself, or resume after a reboot.
CONTROLLER_OPT_INS = {OptIn.DRAIN, OptIn.REBOOT}


@dataclass(frozen=True)
class Context:
    host: str
    # Another variable of this host, templated; None if it is unset.
    variable: Callable[[str], Any]
    # Looks a relative path up as Ansible's modules do; raises InvalidInput if there is no such file.
    find_file: Callable[[str], Path]
    # Describes a place inside the declaration, for an error's `where`.
    locate: Callable[[Place], str]
    # The host's GPUs by index, where they are declared. Offline checks skip what needs them otherwise.
    gpus: tuple[GpuModel, ...] | None = None

    def fault(self, cause: str, remedy: str, *place: str | int) -> InvalidInput:
        return InvalidInput(cause, remedy=remedy, where=self.locate(place))

    def declares(self, variable: str, options: Mapping[str, Any]) -> bool:
        """Whether `options` are the host's own variable, policy apart, and not some task's."""
        declared = self.variable(variable)
        keys = {*options, *declared}.difference(POLICY_OPTIONS) if isinstance(declared, dict) else None
        return keys is not None and all(options.get(key) == declared.get(key) for key in keys)

    @property
    def is_pulled(self) -> bool:
        """From `-e name=true` it comes as text."""
        return str(self.variable(PULL_MODE)).lower() in ("true", "yes", "1")

    def policy(self, *sources: Mapping[str, Any]) -> Policy:
        """Read the policy from a module's options, or from several sets of them, whose opt-ins add up."""
        fields: dict[str, Any] = {"allow": []}
        for source in sources:
            given = {key: source[key] for key in POLICY_OPTIONS if source.get(key) is not None}
            schemas.require_valid("policy", Document(given, "options"))
            fields |= {**given, "allow": [*fields["allow"], *given.get("allow", ())]}
        scheduler = self.variable("farfleet_scheduler")
        if scheduler is not None:
            schemas.require_valid("scheduler", Document(scheduler, "farfleet_scheduler"))
            fields["scheduler"] = scheduler["name"]
        policy = Policy.from_json(fields)
        return replace(policy, allow=policy.allow - CONTROLLER_OPT_INS) if self.is_pulled else policy

    def survey_policy(self, declaration: Mapping[str, Any]) -> Policy:
        """Return the policy that site.yml previews with: it adds `farfleet_allow`, and drains before it converges."""
        policy = self.policy(declaration, {"allow": self.variable("farfleet_allow")})
        return replace(policy, drain_follows=policy.scheduler is not None)


def project_folders(inventory_dir: Path | None, playbooks: Sequence[Path] = ()) -> list[Path]:
    """Return the folders to search, in order, for a file that a declaration names by a relative path."""
    folders = [playbook.parent for playbook in playbooks if playbook.is_file()]
    folders.append(Path.cwd())
    if inventory_dir:
        folders += [inventory_dir, inventory_dir.absolute().parent]
    return list(dict.fromkeys(folder.absolute() for folder in folders))


def find_in(folders: Sequence[Path], name: str) -> Path:
    # Such text may hold secrets, so it is not quoted.
    if "\n" in name or (name.lstrip().startswith("{") and ":" in name):
        remedy = "Give a file's path. Write a manifest as a mapping, not in quotes or after |."
        raise InvalidInput("a file's content is given where its path belongs", remedy=remedy)
    wanted = Path(os.path.expanduser(name))
    for folder in folders:
        for candidate in (folder / "files" / wanted, folder / wanted):
            if os.path.exists(candidate):
                return candidate
    searched = "" if wanted.is_absolute() else f" farfleet looked in {', '.join(map(str, folders))}."
    raise InvalidInput("there is no such file on the controller", where=name, remedy=f"Check the path.{searched}")
