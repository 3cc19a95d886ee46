"""Ansible's inventories and templates, with all that could run a program or reach a network turned off."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial, reduce
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.inventory.host import Host
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.splitter import parse_kv
from ansible.plugins.inventory import ini
from ansible.plugins.loader import get_all_plugin_loaders, init_plugin_loader, inventory_loader, lookup_loader
from ansible.template import Templar
from ansible.utils.collection_loader import AnsibleCollectionConfig  # type: ignore[attr-defined]
from ansible.utils.display import Display
from ansible.utils.vars import combine_vars
from ansible.vars import plugins as vars_plugins
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager

import ansible_collections

from ..inputs.host_ranges import MAX_HOSTS, OVER_THE_LIMIT, names_in
from . import releases
from .config import AnsibleConfig

# The settings of an ansible.cfg that decide what a host's variables are.
SETTINGS = (
    "DEFAULT_HASH_BEHAVIOUR",
    "VARIABLE_PRECEDENCE",
    "YAML_FILENAME_EXTENSIONS",
    "TRANSFORM_INVALID_GROUP_CHARS",
)


class LookupWanted(Exception):
    """A template asked for the lookup that this names."""


class BadInventory(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Loader(DataLoader):
    """Gives Ansible what `read` returns for each YAML or JSON file."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        super().__init__()
        self.read, self.files_for = cache(read), cache(self._files_for)
        self._templar = Templar(self)
        # Ansible would compile a group's template again for each host.
        environment = releases.jinja_environment(self._templar)
        environment.compile = cache(environment.compile)

    def load_from_file(self, file_name: str, *args: Any, **kwargs: Any) -> Any:
        return self.read(file_name)

    def _files_for(self, path: str, is_host: bool, name: str) -> Any:
        folder = os.path.join(os.path.realpath(path), "host_vars" if is_host else "group_vars")
        # A chroot is a host whose name is a path.
        return [] if os.path.isabs(name) else self.find_vars_files(folder, name)

    def render(self, template: str, variables: dict[str, Any]) -> Any:
        self._templar.available_variables = variables
        return releases.render(self._templar, template)


class StaticInventory(InventoryManager):
    """Reads no source by itself: the caller passes each file that is safe to `read`."""

    def __init__(self, loader: Loader, sources: Sequence[Path]) -> None:
        super().__init__(loader, [os.path.abspath(source) for source in sources], parse=False)

    def read(self, path: Path, plugin: Any, warn: Callable[[str], None]) -> None:
        """`plugin` is an IniPlugin, or the name of one of Ansible's."""
        plugin = inventory_loader.get(plugin) if isinstance(plugin, str) else plugin
        self._inventory.current_source = str(path)
        expand = partial(self._expand_within_limit, plugin._expand_hostpattern)
        try:
            with (
                _replaced(Display(), warning=lambda msg, *_, **__: warn(msg)),
                _replaced(plugin, _expand_hostpattern=expand),
            ):
                plugin.parse(self._inventory, self._loader, str(path))
        except AnsibleError as error:
            raise getattr(plugin, "fault", None) or BadInventory(str(error)) from error

    def _expand_within_limit(self, expand: Callable[[str], Any], pattern: str) -> Any:
        if names_in(str(pattern)) <= MAX_HOSTS:
            names, port = expand(pattern)
            if len(self.hosts) + sum(name not in self.hosts for name in names) <= MAX_HOSTS:
                return names, port
        raise AnsibleError(f'"{pattern}" {OVER_THE_LIMIT}')

    def selected_by(self, limit: str) -> list[str]:
        """Return the hosts that `--limit` would leave."""
        try:
            with _replaced(Display(), warning=lambda *_, **__: None):
                self.subset(limit)
                return [str(host.name) for host in self.get_hosts()]
        except AnsibleError as error:
            raise BadInventory(str(error)) from error
        finally:
            self.subset(None)

    def group_variables(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each group's variables as one place gives them: the inventory itself, or a file in group_vars."""
        folders = dict.fromkeys(path if os.path.isdir(path) else os.path.dirname(path) for path in self._sources)
        for name, group in self.groups.items():
            files = (file for folder in folders for file in self._loader.files_for(folder, False, name))
            yield from ((str(name), given) for given in (group.vars, *map(self._loader.read, files)) if given)

    def variables_by_host(self, extra: Sequence[dict[str, Any]] = ()) -> dict[str, dict[str, Any]]:
        """`extra` holds the variables of each `-e`."""
        self.reconcile_inventory()
        manager = VariableManager(self._loader, self)
        manager._extra_vars = reduce(combine_vars, extra, {})
        # site.yml's plays are the collection's, so variable folders count only beside the inventory.
        manager.safe_basedir = False
        HostVars(self, manager, self._loader)  # Makes itself the manager's `hostvars`.
        return {name: manager.get_vars(host=host) for name, host in self.hosts.items()}


class IniPlugin(ini.InventoryModule):
    """Calls `note` with each variable's name, value and line, and keeps the line of a fault."""

    def __init__(self, note: Callable[[str, Any, int], None]) -> None:
        super().__init__()
        self.note = note
        self.fault: BadInventory | None = None

    def _parse(self, *arguments: Any) -> None:
        inventory: Any = self.inventory
        set_variable = inventory.set_variable

        def set_and_note(entity: str, name: str, value: Any) -> None:
            self.note(name, value, releases.current_line(self))
            set_variable(entity, name, value)

        try:
            with _replaced(inventory, set_variable=set_and_note):
                super()._parse(*arguments)
        except (AnsibleError, ValueError) as error:
            # Before 2.19, the message starts with the file and the line.
            *_, line, cause = ["", *re.split(r"^.+?:(\d+): ", str(error), maxsplit=1)]
            self.fault = BadInventory(f"Failed to parse inventory: {cause}", int(line or releases.current_line(self)))
            raise


def assignments(text: str) -> dict[str, str]:
    """Split `a=1 b="two words"` as `-e` does."""
    try:
        return {str(name): str(value) for name, value in parse_kv(text).items()}
    except AnsibleError as error:
        raise BadInventory("its quotes or braces do not pair up") from error


@contextmanager
def isolated(config: AnsibleConfig) -> Iterator[None]:
    """Run no lookup, no vars plugin and no fact cache."""
    with ExitStack() as stack:
        _load_plugins(stack, config["COLLECTIONS_PATHS"])
        stack.enter_context(_replaced(constants, CACHE_PLUGIN="memory", **{name: config[name] for name in SETTINGS}))
        stack.enter_context(_replaced(vars_plugins, get_vars_from_path=_read_variable_folders))
        stack.enter_context(_replaced(lookup_loader, get=_refuse_lookup))
        yield


@contextmanager
def without_plugins_in(folder: Path, config: AnsibleConfig) -> Iterator[bool]:
    """Load no plugin or collection from a folder, whatever ansible.cfg says. Yield whether that hides any."""
    hidden: list[str] = []

    def outside(paths: Sequence[str]) -> list[str]:
        places = {path: Path(os.path.abspath(os.path.expanduser(path))) for path in paths}
        inside = [
            path for path, at in places.items() if any(each.is_relative_to(folder) for each in (at, at.resolve()))
        ]
        hidden.extend(path for path in inside if places[path].exists())
        return [path for path in paths if path not in inside]

    with ExitStack() as stack:
        for _, loader in get_all_plugin_loaders():
            stack.enter_context(_replaced(loader, config=outside(loader.config), _paths=None))
        stack.enter_context(_replaced(constants, COLLECTIONS_PATHS=outside(vars(constants)["COLLECTIONS_PATHS"])))
        _load_plugins(stack, outside(config["COLLECTIONS_PATHS"]))
        yield bool(hidden)


def _read_variable_folders(loader: Loader, path: str, entities: Any, stage: str) -> Any:
    """Ansible's own plugin would remember a folder's files for as long as the process lasts."""
    names = (name for each in entities for name in loader.files_for(path, isinstance(each, Host), each.name))
    return reduce(combine_vars, filter(None, map(loader.read, names)), {})


def _refuse_lookup(name: str, *_: Any, **__: Any) -> None:
    raise LookupWanted(name)


@contextmanager
def _replaced(owner: object, **attributes: Any) -> Iterator[None]:
    """For what Ansible keeps once for the whole process, where no subclass or argument reaches it."""
    with ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _load_plugins(stack: ExitStack, collection_paths: Sequence[str]) -> None:
    """Python has imported `ansible_collections` before Ansible could, so add what Ansible's importer would have."""
    if AnsibleCollectionConfig.collection_finder:
        return
    others = [
        os.path.join(path.removesuffix("ansible_collections"), "ansible_collections") for path in collection_paths
    ]
    stack.enter_context(_replaced(ansible_collections, __path__=[*ansible_collections.__path__, *others]))
    init_plugin_loader()
    stack.callback(AnsibleCollectionConfig.collection_finder._remove)
    stack.enter_context(_replaced(sys, meta_path=[_OwnModules(), *sys.meta_path]))


class _OwnModules:
    """Ansible's importer cannot go on with a collection that Python's has begun."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith("ansible_collections.farfleet.")):
            return None
        return FileFinder(next(iter(path)), (SourceFileLoader, [".py"])).find_spec(name)
