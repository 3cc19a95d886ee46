"""Reads kubeconfigs by kubectl's rules.

Kubernetes' Python client has other rules: it takes the last file's current context, ignores `as`, and goes on
anonymously when a plugin fails. A kubeconfig holds secrets, so errors here name its keys and never quote its text.
"""

from __future__ import annotations

import base64
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml

from ...module_utils.core.errors import FarfleetError
from ..inputs.context import Context
from ..inputs.limits import require_modest_yaml
from .errors import NoCredentials

DEFAULT_KUBECONFIG = "~/.kube/config"
REMEDY = "Set `kubeconfig` and `context`, or $KUBECONFIG, so that `kubectl get nodes` works on the controller."
CORRECT_FILE = "Correct the kubeconfig, so that `kubectl get nodes` works with it."
KINDS = {str: "text", bool: "true or false", list: "a list", dict: "a mapping"}

Value = TypeVar("Value")


@dataclass(frozen=True)
class Section:
    """A mapping in a kubeconfig. As for kubectl, a key that is absent or null has an empty value."""

    file: Path
    place: str
    values: Mapping[str, Any] = field(repr=False)

    def fault(self, cause: str, remedy: str = CORRECT_FILE) -> NoCredentials:
        return NoCredentials(cause, where=f"{self.file}: {self.place}".removesuffix(": "), remedy=remedy)

    def get(self, key: str, kind: type[Value]) -> Value:
        value = self.values.get(key)
        if value is not None and not isinstance(value, kind):
            raise self.fault(f"`{key}` must be {KINDS[kind]}")
        return kind() if value is None else value

    def text(self, key: str) -> str:
        return self.get(key, str)

    def each(self, key: str, kind: type[Value]) -> list[Value]:
        values = self.get(key, list)
        if not all(isinstance(value, kind) for value in values):
            raise self.fault(f"each item of `{key}` must be {KINDS[kind]}")
        return values

    def section(self, key: str) -> Section:
        return Section(self.file, f"{self.place}: {key}", self.get(key, dict))

    def sections(self, key: str) -> list[Section]:
        return [Section(self.file, f"{self.place}: {key}".removeprefix(": "), each) for each in self.each(key, dict)]

    def path(self, key: str) -> Path:
        """A relative path starts from the folder of the file that has it."""
        return Path(os.path.normpath(self.file.parent / self.text(key)))

    def read(self, key: str) -> bytes:
        try:
            return self.path(key).read_bytes()
        except (OSError, ValueError) as error:
            # Not its path, in case the secret itself was put there.
            reason = getattr(error, "strerror", "it is not a path")
            remedy = f"Check the path. A relative one starts from {self.file.parent}."
            raise self.fault(f"the file that `{key}` names cannot be read ({reason})", remedy) from None

    def pem(self, key: str) -> str:
        """Return a certificate or a key, from the file that `key` names or from `key`-data."""
        inline = self.text(f"{key}-data")
        if inline and self.text(key):
            raise self.fault(f"it has both `{key}` and `{key}-data`", "Remove one.")
        try:
            content = self.read(key) if self.text(key) else base64.b64decode("".join(inline.split()), validate=True)
        except ValueError:
            raise self.fault(f"`{key}-data` is not base64") from None
        if (inline or self.text(key)) and b"-----BEGIN" not in content:
            raise self.fault(f"`{key}{'-data' if inline else ''}` is not in PEM format")
        return content.decode("ascii", errors="ignore")


@dataclass(frozen=True)
class Kubeconfig:
    """One context of some files."""

    files: str
    context: str
    cluster: Section
    user: Section


def has_kubeconfig() -> bool:
    """Whether kubectl would have one. A $KUBECONFIG that names no file counts, so that it is an error."""
    return bool(os.environ.get("KUBECONFIG")) or Path(DEFAULT_KUBECONFIG).expanduser().is_file()


def kubeconfig_faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    """Errors name the kubeconfig's path, so its contents must never be taken for one."""
    if any(character in options.get("kubeconfig", "") for character in '\n"'):
        yield context.fault("this is not a path", "Give the file's path, not its contents.", "kubeconfig")


def load(files: str | None, context: str | None) -> Kubeconfig:
    """Where `files` lists several, the first to set a current context or to use a name wins."""
    files = files or os.environ.get("KUBECONFIG") or DEFAULT_KUBECONFIG
    paths = [os.path.abspath(os.path.expanduser(file)) for file in files.split(os.pathsep) if file]
    documents = [document for path in paths if (document := _read(Path(path)))]
    if not documents:
        raise NoCredentials("there is no such kubeconfig on the controller", where=files, remedy=REMEDY)
    context = context or next(filter(None, (document.text("current-context") for document in documents)), None)
    if not context:
        raise NoCredentials("the kubeconfig has no current context", where=files, remedy=REMEDY)

    def find(kind: str, name: str) -> Section:
        if found := _first(documents, kind, name):
            return found
        raise NoCredentials(f"the kubeconfig has no {kind} {name!r}", where=files, remedy=REMEDY)

    chosen = find("context", context)
    user = find("user", chosen.text("user")) if chosen.text("user") else Section(chosen.file, chosen.place, {})
    return Kubeconfig(os.pathsep.join(paths), context, find("cluster", chosen.text("cluster")), user)


def _first(documents: Sequence[Section], kind: str, name: str) -> Section | None:
    for document in documents:
        entries = [entry for entry in document.sections(f"{kind}s") if entry.text("name") == name]
        if len(entries) > 1:
            raise document.fault(f"it has more than one {kind} {name!r}", "Remove or rename all but one.")
        if entries and kind not in entries[0].values:
            raise document.fault(f"the entry {name!r} of `{kind}s` has no key `{kind}`")
        if entries:
            return Section(document.file, f"{kind} {name!r}", entries[0].get(kind, dict))
    return None


def _read(file: Path) -> Section | None:
    unread = Section(file, "", {})
    try:
        content = file.read_bytes()
        require_modest_yaml(content)
        values = next(yaml.safe_load_all(content), None)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unread.fault(f"the kubeconfig cannot be read ({error.strerror})", REMEDY) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise unread.fault("the kubeconfig is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    if not isinstance(values, dict | None):
        raise unread.fault("this is not a kubeconfig", REMEDY)
    return Section(file, "", values or {})
