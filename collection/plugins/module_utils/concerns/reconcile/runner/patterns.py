"""Which tasks the names and shell-style patterns of `cancel` and `retry` mean."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase


def is_pattern(word: str) -> bool:
    return bool(re.search(r"[*?\[]", word))


def meant(words: Iterable[str], names: Collection[str], literal: Collection[str] = ()) -> set[str]:
    """A word that is a task's name means that task alone. `literal` has the words that are names on other nodes."""
    known, found = set(names), set[str]()
    for word in words:
        if word in known:
            found.add(word)
        elif is_pattern(word) and word not in literal:
            found.update(name for name in known if _matches(name, word))
    return found


def _matches(name: str, pattern: str) -> bool:
    try:
        return fnmatchcase(name, pattern)
    except re.error:
        # Early releases of Python 3.9 and 3.10 fail on a backward range, such as [z-a].
        return False
