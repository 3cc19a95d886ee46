"""Reads the YAML and JSON files that users write, within limits, and finds places in them."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ...module_utils.core.errors import InvalidInput
from . import yaml_faults
from .limits import TOO_DEEP, is_too_deep, require_modest_yaml
from .yaml_faults import Fault

MAX_BYTES = 32 * 2**20
# Python refuses to print a number that is much longer.
_MOST_DIGITS = 3000
_TEXT = "tag:yaml.org,2002:str"
_ODD_INDENT = re.compile(f"-?[{yaml_faults.ODD_SPACES}]")
# An escape of JSON. The group has one that stands for half of a character.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)

Place = Sequence[str | int]


class _UniqueKeys(yaml.CSafeLoader):
    """Also words PyYAML's faults anew, where they would quote a value."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        # The mappings whose `<<` has been replaced, and which may since have a key twice.
        self._merged: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if node in self._merged:
            return
        seen, is_plain = set(), True
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    is_stray = bool(node.flow_style) and value.value == ""
                    raise Fault(*yaml_faults.repeated_key(key.value, is_stray=is_stray), key)
                if not key.value.isascii() and not key.style and _ODD_INDENT.match(key.value):
                    raise Fault(*yaml_faults.ODD_SPACE, key)
                seen.add(key.value)
                is_plain &= key.tag == _TEXT
        if not is_plain:
            self._merged.add(node)
            super().flatten_mapping(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag == _TEXT and isinstance(node, yaml.ScalarNode):
            return node.value
        if node.tag not in self.yaml_constructors:
            raise Fault(*yaml_faults.unknown_tag(node.tag), node)
        if node.tag == "tag:yaml.org,2002:int" and len(node.value) > _MOST_DIGITS:
            raise Fault("a number has too many digits", "Put it in quotes.", node)
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):
            kind = node.tag.rpartition(":")[2]
            raise Fault(
                f"YAML reads a value here as a `{kind}`, but it is not a valid one", "Put it in quotes.", node
            ) from None


class PlainLoader(_UniqueKeys):
    """For farfleet's own formats: `on`, `no`, `007` and `2026-01-01` stay text, and `1e3` is a number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"(?ai:[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|\.inf)|\.nan)",
    "merge": r"<<",
}.items():
    PlainLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


class _Written:
    """A number that Python would write otherwise than its file does."""

    text: str


class _WrittenFloat(_Written, float): ...


class _WrittenInt(_Written, int): ...


def as_written(value: str | float) -> str:
    """Return a scalar as its file has it: `0.10` and `1e-4`, not `0.1` and `0.0001`."""
    if isinstance(value, _Written):
        return value.text
    return str(value).lower() if isinstance(value, bool) else str(value)


def _remembering(text: str, number: float) -> float:
    if repr(number) == text:
        return number
    written = _WrittenInt(number) if isinstance(number, int) else _WrittenFloat(number)
    written.text = text
    return written


class ManifestLoader(PlainLoader):
    """Loses no spelling, since a value may become a word of a command. So `True` stays text too."""


def _construct_number(loader: ManifestLoader, node: yaml.ScalarNode) -> float:
    is_whole = node.tag.endswith("int")
    return _remembering(node.value, loader.construct_yaml_int(node) if is_whole else loader.construct_yaml_float(node))


ManifestLoader.add_constructor("tag:yaml.org,2002:int", _construct_number)
ManifestLoader.add_constructor("tag:yaml.org,2002:float", _construct_number)
ManifestLoader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value, node.value)
)


class Encrypted(str):
    """A `!vault` value, which cannot be read offline."""


class VariablesLoader(_UniqueKeys):
    """For inventories and variable files: YAML 1.1, as Ansible reads them."""


def _construct_unsafe(loader: VariablesLoader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


VariablesLoader.add_constructor("!vault", lambda _, node: Encrypted(node.value))
VariablesLoader.add_constructor("!unsafe", _construct_unsafe)


@dataclass(frozen=True)
class Document:
    """Data with where it came from: a file and its text, or just a name such as a variable's."""

    data: Any
    name: str
    text: str = ""
    # Which of the file's documents this is.
    position: int = 0

    def locate(self, place: Place) -> str:
        """Describe a place for an error, as `nightly.yml:12: tasks[3].seconds`."""
        if not self.text:
            return dotted([self.name, *place])
        return ": ".join(filter(None, [f"{self.name}:{self.line(place)}", dotted(place)]))

    def line(self, place: Place) -> int:
        """Return the line of a place, or of as much of it as exists."""
        path = self._nodes(place)
        return path[-1][0].start_mark.line + 1 if path else 1

    def spelling(self, place: Place) -> str | None:
        """Return a scalar as the file has it."""
        path = self._nodes(place)
        return path[-1][1].value if len(path) > len(place) and isinstance(path[-1][1], yaml.ScalarNode) else None

    def _nodes(self, place: Place) -> list[tuple[yaml.Node, yaml.Node]]:
        """Return each key and value on the way to a place, as far as it exists."""
        path = [(root, root) for root in _roots(self.text)[self.position :][:1]]
        for part in place if path else ():
            node = path[-1][1]
            if isinstance(node, yaml.MappingNode):
                found = next(((key, value) for key, value in node.value if key.value == str(part)), None)
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                found = node.value[part], node.value[part]
            else:
                found = None
            if found is None:
                break
            path.append(found)
        return path


@lru_cache(maxsize=32)
def _roots(text: str) -> list[yaml.Node]:
    try:
        return list(yaml.compose_all(text, yaml.CSafeLoader))
    except yaml.YAMLError:  # Some valid JSON, such as a surrogate pair, is not valid YAML.
        return []


def dotted(place: Place) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot be read: {error.strerror}", where=str(path), remedy="Check the path.") from error
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"is over the limit of {MAX_BYTES // 2**20} MiB", where=str(path), remedy="Split it.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        if content.startswith(b"PK\x03\x04"):
            cause = "is a spreadsheet or another archive, which farfleet does not read"
            raise InvalidInput(cause, where=str(path), remedy="Give a file of YAML or JSON.") from error
        raise InvalidInput("is not UTF-8 text", where=f"{path}:{line}", remedy="Save the file as UTF-8.") from error


def read_document(path: Path, loader: type[_UniqueKeys] = PlainLoader) -> Document:
    return parse_document(read_text(path), path, loader)


def parse_document(text: str, path: Path, loader: type[_UniqueKeys] = PlainLoader) -> Document:
    documents = [document for document in parse_documents(text, path, loader) if document.data is not None]
    if len(documents) > 1:
        raise InvalidInput(
            "a second YAML document starts here", where=documents[1].locate(()), remedy="Keep one document in the file."
        )
    return documents[0] if documents else Document(None, str(path))


def read_documents(path: Path, loader: type[_UniqueKeys] = PlainLoader) -> list[Document]:
    return parse_documents(read_text(path), path, loader)


def parse_documents(text: str, path: Path, loader: type[_UniqueKeys] = PlainLoader) -> list[Document]:
    too_deep = InvalidInput(TOO_DEEP, where=str(path), remedy="Nest it less deeply.")
    is_json = path.suffix.lower() == ".json"
    try:
        found = [_from_json(text, path, loader)] if is_json else _from_yaml(text, path, loader)
    except RecursionError:
        raise too_deep from None
    if (is_json or "*" in text) and any(map(is_too_deep, found)):
        raise too_deep
    return [Document(data, str(path), text, position) for position, data in enumerate(found)]


def _from_yaml(text: str, path: Path, loader: type[_UniqueKeys]) -> list[Any]:
    try:
        require_modest_yaml(text)
        return list(yaml.load_all(text, loader))
    except yaml.MarkedYAMLError as error:
        line, cause, remedy = yaml_faults.explain(error, text)
        raise InvalidInput(cause, where=f"{path}:{line}", remedy=remedy) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InvalidInput(error.reason, where=f"{path}:{line}", remedy="Save the file as plain UTF-8 text.") from error


def _from_json(text: str, path: Path, loader: type[_UniqueKeys]) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            cause, remedy = yaml_faults.repeated_key(key)
            raise InvalidInput(cause, where=f"{path}{_line_of_repeat(text)}", remedy=remedy)
        return mapping

    def to_float(word: str) -> float:
        return _remembering(word, float(word))

    if half := next((found for found in _ESCAPE.finditer(text) if found[1]), None):
        line = text.count("\n", 0, half.start()) + 1
        raise InvalidInput("a \\u escape stands for half of a character", where=f"{path}:{line}", remedy="Remove it.")
    try:
        return json.loads(text, object_pairs_hook=unique, parse_float=to_float if loader is ManifestLoader else float)
    except json.JSONDecodeError as error:
        cause = _json_cause(text[: error.pos].rstrip()[-1:] + text[error.pos : error.pos + 80]) or error.msg
        raise InvalidInput(cause, where=f"{path}:{error.lineno}", remedy="Correct the JSON there.") from error
    except ValueError as error:
        raise InvalidInput(
            "a number has too many digits", where=str(path), remedy="Shorten it, or put it in quotes."
        ) from error


def _json_cause(near: str) -> str | None:
    """`near` is the last character that was understood, if any, and the text after it."""
    causes = {
        r"$": "the file is empty",
        r".?,\s*[\]}]": "JSON does not allow a comma after the last item",
        r".?(//|/\*|#)": "JSON does not allow comments",
        r".?```": "this is a Markdown code fence, copied with the text",
        f".?[{yaml_faults.ODD_SPACES}]": "JSON does not allow a no-break or other special space",
    }
    return next((cause for pattern, cause in causes.items() if re.match(pattern, near)), None)


def _line_of_repeat(text: str) -> str:
    """Python's reader of JSON gives no line, but most JSON is YAML too."""
    try:
        require_modest_yaml(text)
        yaml.load(text, PlainLoader)
    except yaml.YAMLError as error:
        if isinstance(error, Fault) and error.problem_mark:
            return f":{error.problem_mark.line + 1}"
    return ""
