"""Text with `{key}` in it, and how a value is put there so that it stays text."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from ...module_utils.core.errors import InvalidInput

PLACEHOLDER = r"\{(?P<key>[A-Za-z_][A-Za-z0-9_.-]*)\}"
# `${key}` is the shell's own.
_IN_TEXT = re.compile(rf"(?<!\$){PLACEHOLDER}")
_SHELL_TOKEN = re.compile(rf"{PLACEHOLDER}|\$\(\(?|\(\(|\$[{{'\[]|\$\w+|<<<?|\bcase\b|.", re.DOTALL | re.ASCII)
# What closes each construct of the shell. `((` is closed twice.
_CLOSERS = {"'": "'", '"': '"', "`": "`", "$(": ")", "(": ")", "$((": ")", "((": ")", "${": "}", "$[": "]", "#": "\n"}
# Shells differ on quotes in these, or read their content a second time.
_UNQUOTABLE = {
    "`": "between backticks",
    "${": "inside ${...}",
    **dict.fromkeys(["$((", "((", "$["], "in arithmetic"),
}

Quote = Callable[[str], str]


@dataclass(frozen=True)
class Template:
    # One more than there are gaps.
    pieces: tuple[str, ...]
    gaps: tuple[tuple[str, Quote], ...]

    def fill(self, values: Mapping[str, str]) -> str:
        """A value is never searched for `{key}` itself."""
        text = [self.pieces[0]]
        for (key, quote), piece in zip(self.gaps, self.pieces[1:], strict=True):
            text += quote(values[key]), piece
        return "".join(text)

    @property
    def keys(self) -> list[str]:
        return [key for key, _ in self.gaps]


def text_template(text: str, keys: Collection[str]) -> Template:
    return _template(text, [(found, str) for found in _IN_TEXT.finditer(text) if found["key"] in keys])


def shell_template(line: str, keys: Collection[str]) -> Template:
    """For a line that `sh -c` runs: each value is quoted as its place in the line needs."""
    return _template(line, [(found, quote) for found, quote in _shell_gaps(line) if found["key"] in keys])


def _template(text: str, gaps: list[tuple[re.Match[str], Quote]]) -> Template:
    edges = [0, *(edge for found, _ in gaps for edge in found.span()), len(text)]
    pieces = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return Template(tuple(pieces), tuple((found["key"], quote) for found, quote in gaps))


def _shell_gaps(line: str) -> Iterator[tuple[re.Match[str], Quote]]:
    """Follow the shell's quoting through the line."""
    # Each construct that is open, and why no value can be quoted inside it, if none can.
    opened = [("", "")]
    # Set for good, at a construct whose end only a whole parser could find.
    lost = ""
    position, previous, starts_command = 0, "\n", True
    while found := _SHELL_TOKEN.match(line, position):
        token, position, (inside, unquotable) = found[0], found.end(), opened[-1]
        if found["key"]:
            # Bare, a value would lengthen a variable's name, or be taken for a file descriptor.
            touches = (previous.startswith("$") and previous != "$(") or line.startswith(("<", ">"), position)
            if lost or unquotable:
                yield found, partial(_plain_only, found[0], lost or unquotable, previous)
            elif inside != "#":
                yield found, partial(_quoted, inside, touches, starts_command)
        elif inside in ("'", "#"):
            if token.endswith(_CLOSERS[inside]):
                opened.pop()
        elif token == "\\":
            position += 1
        elif token == _CLOSERS.get(inside) or (inside, token) == ('"', "$'"):
            if token != "$'":
                opened.pop()
        elif inside == '"' and token not in ("`", "$(", "$((", "${", "$["):
            pass
        elif token == "$'" or (token == "<<" and inside != "$((") or (token == "case" and inside):
            lost = lost or {"<<": "after <<", "$'": "after $'...'", "case": "after a `case` in brackets"}[token]
        elif token in _CLOSERS and (token != "#" or (not unquotable and previous[-1] in " \t\n;&|(")):
            opened += [(token, unquotable or _UNQUOTABLE.get(token, ""))] * (2 if token.endswith("((") else 1)
        previous = token
        starts_command = token[-1] in "\n;&|(" or (starts_command and token.isspace())


def _quoted(inside: str, touches: bool, starts_command: bool, value: str) -> str:
    in_single_quotes = value.replace("'", "'\"'\"'")
    if inside == "'":
        return in_single_quotes
    if inside == '"':
        return '""' * touches + re.sub(r'[$`"\\]', r"\\\g<0>", value)
    return f"'{in_single_quotes}'" if touches or (starts_command and "=" in value) else shlex.quote(value)


def _plain_only(placeholder: str, place: str, previous: str, value: str) -> str:
    if shlex.quote(value) != value or re.fullmatch(r"\$\w+", previous):
        raise InvalidInput(
            f"{placeholder} is {place} in the command, where this value cannot be quoted for the shell",
            remedy=f'Set a variable to "{placeholder}" in `env`, and use that in the command.',
        )
    return value
