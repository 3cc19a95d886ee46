"""Carries a site's ansible.cfg into a new repository, without what would not work in another clone."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import (
    AnsibleConfig,
    is_builtin,
    read_settings,
)

# Settings that name plugins which a run can do without, each with the kind of plugin.
OPTIONAL_PLUGINS = {
    **dict.fromkeys(("stdout_callback", "callbacks_enabled", "callback_whitelist"), "callback"),
    **{"strategy": "strategy", "fact_caching": "cache", "cache_plugin": "cache"},
}
# Without these, hosts or their variables would be missing.
NEEDED_PLUGINS = {
    **{"transport": "connection", "become_method": "become"},
    **{"enable_plugins": "inventory", "vars_plugins_enabled": "vars"},
}
CREDENTIALS = re.compile(r"\w*(key|password)_file|vault_identity_list")
SSH_ARGUMENTS = re.compile(r"(ansible_)?(ssh|scp|sftp)_(common_|extra_)?args")
SSH_CONFIG = re.compile(r"""(?<![\w-])-F\s*["']?([^\s"'~/$][^\s"']*)""")
SSH_KEY = re.compile(r"""(?:(?<=-i )|(?<=IdentityFile=))[^\s"'~/$][^\s"']*""")
# The same in every clone, because they are on the nodes.
NODE_PATHS = ("interpreter_python", "executable", "become_exe")


@dataclass
class CarriedSettings:
    # What the user is told, a line each.
    left_out: list[str] = field(default_factory=list)
    needed: list[str] = field(default_factory=list)
    # Gives Ansible, on this machine, the paths that were left out.
    environment: dict[str, str] = field(default_factory=dict)


def carry_settings(site: AnsibleConfig, draft: Path) -> CarriedSettings:
    carried, target = CarriedSettings(), draft / "ansible.cfg"
    if site.file is None:
        return carried
    merged, paths = read_settings(target), site.paths()
    for section, values in read_settings(site.file).items():
        for key, value in values.items():
            if (section, key) == ("defaults", "inventory"):
                continue
            if reason := _why_unfit(section, key, value):
                carried.left_out.append(f"{key} in ansible.cfg: {reason}.")
                continue
            variable, here = paths.get((section, key)) or _other_path(key, value, site.file.parent)
            portable = value if variable is None else _in_any_clone(key, value, here)
            if portable is None:
                carried.environment[str(variable)] = here
                carried.left_out.append(f"{key} in ansible.cfg: another clone would not have that path.")
                if CREDENTIALS.fullmatch(key) or SSH_ARGUMENTS.fullmatch(key):
                    carried.needed.append(f"In place of {key}, each clone needs: export {variable}={shlex.quote(here)}")
                continue
            merged.read_dict({section: {key: portable}})
            if SSH_ARGUMENTS.fullmatch(key):
                copy_ssh_config(value, site.file.parent, draft)
            if missing := _foreign_plugins(NEEDED_PLUGINS.get(key), value):
                carried.needed.append(f"Install {missing} wherever the repository runs: {key} in ansible.cfg names it.")
    with target.open("w", encoding="utf-8") as file:
        merged.write(file)
    return carried


def copy_ssh_config(arguments: str, home: Path, draft: Path) -> None:
    """`-F ssh.cfg` is found from the folder that Ansible runs in."""
    for name in SSH_CONFIG.findall(arguments):
        if (home / name).is_file() and ".." not in Path(name).parts and not (draft / name).exists():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(home / name, draft / name)


def from_home(path: str) -> str:
    """Write a path in the user's home folder so that it holds for other users too."""
    home = Path.home()
    return f"~/{Path(path).relative_to(home)}" if home != home.parent and Path(path).is_relative_to(home) else path


def _why_unfit(section: str, key: str, value: str) -> str | None:
    if missing := _foreign_plugins(OPTIONAL_PLUGINS.get(key), value):
        return f"{missing} does not come with ansible-core"
    if section == "tags":
        return "tags choose which parts of site.yml run"
    if key == "collections_scan_sys_path":
        return "Ansible finds farfleet's collection that way"
    if key.endswith(("token", "password", "secret")):
        return "it is a secret, and the file is committed"
    return None


def _foreign_plugins(kind: str | None, value: str) -> str:
    names = (name.strip(" \"'") for name in value.split(","))
    return ", ".join(name for name in names if kind and name and not is_builtin(kind, name))


def _other_path(key: str, value: str, home: Path) -> tuple[str | None, str]:
    """For a setting that holds a path although Ansible does not take it for one: its variable, and its value here."""
    here = value
    if key == "vault_identity_list":
        here = ",".join(_absolute_identity(each.strip()) for each in value.split(","))
    elif SSH_ARGUMENTS.fullmatch(key):
        here = SSH_KEY.sub(lambda name: os.path.abspath(name[0]), value)
    has_path = here.replace(" ", "") != value.replace(" ", "") or (f"{home}/" in value and key not in NODE_PATHS)
    variable = {"fact_caching_connection": "cache_plugin_connection", "control_path": "ssh_control_path"}.get(key, key)
    return f"ANSIBLE_{variable.upper()}" if has_path else None, here


def _absolute_identity(identity: str) -> str:
    label, at, source = identity.rpartition("@")
    return identity if source.startswith(("prompt", "~", "$")) else f"{label}{at}{os.path.abspath(source)}"


def _in_any_clone(key: str, value: str, here: str) -> str | None:
    """A path from a user's home folder or a variable is kept, and so is a key or password that can be written so."""
    if all(part.strip().startswith(("~", "$")) for part in re.split("[:,]", value)):
        return value
    return from_home(here) if key.endswith("_file") and from_home(here) != here else None
