"""Keeps the demand in a marked block of a manifest, and every other line of the file as it is."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document, parse_documents, read_text
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, parse_manifest

from .formats import as_lines, entry_of
from .tally import Demand

BEGIN = "# farfleet demand replaces the lines from here"
END = "# to here. Their checksum: "
BLOCK = re.compile(rf"^ *{BEGIN} *\n(.*?)^ *{re.escape(END)}(\w*) *\n", re.MULTILINE | re.DOTALL)
# The key of `services` in a form that items can be put under.
KEY_LINE = re.compile(r"""(?P<key>["']?services["']? *:)(?: *\[ *\])?(?P<rest>(?: +#.*)? *\n)""")
EMPTY = "version: 1\nservices: []\n"


@dataclass(frozen=True)
class ManifestFile:
    """A manifest without its block."""

    path: Path
    # As the file has it, and whether that has a byte order mark.
    original: str = ""
    has_bom: bool = False
    lines: Sequence[str] = tuple(EMPTY.splitlines(keepends=True))
    # Where the block was among `lines`.
    block_at: int | None = None

    @classmethod
    def read(cls, path: Path) -> "ManifestFile":
        """Raise unless the demand can be written to it without any loss."""
        if path.suffix.lower() == ".json":
            cause = "JSON has no comments, which farfleet needs to tell its own services from yours"
            raise InvalidInput(cause, where=str(path), remedy="Use a .yml file.")
        if path.exists() and not path.is_file():
            raise InvalidInput("this is not a regular file", where=str(path), remedy="For a pipe, leave out --out.")
        original = read_text(path) if path.exists() else ""
        if not original.strip():
            return cls(path, original)
        text = original.replace("\r\n", "\n").removesuffix("\n") + "\n"
        has_bom = path.read_bytes().startswith("\ufeff".encode())
        document = _document(text, path)
        # Deleting the block's lines may leave the key with no list.
        is_bare = isinstance(document.data, dict) and document.data.get("services", ()) is None
        parse_manifest(replace(document, data={**document.data, "services": []}) if is_bare else document)
        block = BLOCK.search(text)
        if block and block[1].strip() and _checksum(block[1]) != block[2]:
            raise InvalidInput(
                "the lines that `farfleet demand` wrote have been edited, and writing them again would lose that",
                where=f"{path}:{text.count(chr(10), 0, block.start()) + 1}",
                remedy="Move the services that you want to keep out of the block, and delete its other lines.",
            )
        rest = BLOCK.sub("", text, count=1)
        if BEGIN in map(str.strip, rest.split("\n")):
            cause = f"a line `{BEGIN}` is repeated, or has no end"
            raise InvalidInput(cause, where=str(path), remedy="Delete it, with the services that farfleet wrote.")
        block_at = text.count("\n", 0, block.start()) if block else None
        found = cls(path, original, has_bom, re.findall(r"[^\n]*\n", rest), block_at)
        found.with_demand(Demand((), (), ()))
        return found

    @cached_property
    def own(self) -> Manifest:
        """The user's tasks and services."""
        return parse_manifest(Document({**self._data, "services": self._data.get("services") or []}, str(self.path)))

    def beside_own(self, demand: Demand) -> Demand:
        """A service of the user's own takes the place of one with the same name."""
        own = {each.name for each in self.own.services}
        notes = [
            f"Your own service {each.name} stands for pods that need {each.replicas} of {each.size}."
            for each in demand.services
            if each.name in own
        ]
        services = [each for each in demand.services if each.name not in own]
        return replace(demand, services=services, notes=[*demand.notes, *notes])

    def with_demand(self, demand: Demand) -> str:
        """Return the file's new text, once it is seen to hold what it should."""
        data = self._data
        own = data.get("services") or []
        lines = list(self.lines) if "services" in data else [*self.lines, "services:\n"]
        key_at, indent = self._layout(lines)
        key = KEY_LINE.fullmatch(lines[key_at])
        if key is None:
            raise self._unsafe()
        lines[key_at] = key["key"] + ("" if own or demand.services else " []") + key["rest"]
        body = "".join(f"{indent}{line}\n" for line in as_lines(demand))
        at = key_at + 1 if self.block_at is None else self.block_at
        lines.insert(at, f"{indent}{BEGIN}\n{body}{indent}{END}{_checksum(body)}\n")
        text = "".join(lines)
        try:
            document = _document(text, self.path)
        except InvalidInput as error:
            raise self._unsafe() from error
        written, wanted = document.data.get("services") or [], list(map(entry_of, demand.services))
        names = {each["name"] for each in wanted}
        kept, added = ([each for each in written if (each["name"] in names) == is_new] for is_new in (False, True))
        if {**document.data, "services": kept} != {**data, "services": own} or added != wanted:
            raise self._unsafe()
        parse_manifest(document)
        return "\ufeff" * self.has_bom + (text.replace("\n", "\r\n") if "\r\n" in self.original else text)

    @cached_property
    def _data(self) -> dict[str, Any]:
        return dict(_document("".join(self.lines), self.path).data)

    def _layout(self, lines: Sequence[str]) -> tuple[int, str]:
        """Return the line of the key `services`, and the indent of its items."""
        try:
            root: Any = yaml.compose("".join(lines), yaml.CSafeLoader)
            key, value = next(pair for pair in root.value if pair[0].value == "services")
        except (yaml.YAMLError, StopIteration) as error:
            raise self._unsafe() from error
        has_items = isinstance(value, yaml.SequenceNode) and value.value
        return key.start_mark.line, " " * (value.start_mark.column if has_items else 2)

    def _unsafe(self) -> InvalidInput:
        return InvalidInput(
            "the services cannot be written into it without changing something else",
            where=str(self.path),
            remedy="Write `services:` on a line of its own, with a `- ` item for each service under it.",
        )


def _document(text: str, path: Path) -> Document:
    documents = [each for each in parse_documents(text, path) if each.data is not None]
    if len(documents) != 1:
        raise InvalidInput(
            "this file does not hold a single manifest", where=str(path), remedy="Choose another file for --out."
        )
    return documents[0]


def _checksum(body: str) -> str:
    """Spaces and quotes are left out, since a formatter may change them."""
    return hashlib.sha256(re.sub(r"""[\s"']""", "", body).encode()).hexdigest()[:8]
