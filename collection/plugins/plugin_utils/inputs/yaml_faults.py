"""Words what is wrong with a file's YAML. No message quotes the file, as any part of it may be a secret."""

import re

import yaml

from .limits import OverLimit
from .quantities import DECIMAL_COMMA

# Spaces that YAML takes for letters. They come with text that is copied from a web page or a word processor.
ODD_SPACES = "\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff"
ODD_SPACE = ("a no-break or other special space stands where YAML needs a plain one", "Type the spaces again.")
_QUOTE = "Put the value in quotes."
# What a line that YAML stumbled on may have in it, with the cause and the remedy.
_SUSPECTS = {
    r"^```": ("this is a Markdown code fence, copied with the text", "Remove the line."),
    r"^(<{7}|={7}|>{7})": ("this is a Git conflict marker", "Finish the merge."),
    r"^[ -]*\t\s*[^\s#]": ("a tab is used as indentation, which YAML does not allow", "Indent with spaces."),
    r"^ *\t\s*(#|$)": ("a tab stands at the start of the line, which YAML does not allow", "Remove it."),
    rf"^[ -]*[{ODD_SPACES}]|^[ -]*[\w.-]+:[{ODD_SPACES}]": ODD_SPACE,
}
_BARE_PLACEHOLDER = re.compile(r"""(?:^[ -]*|[:,\[] *)[^'"\s,:\[{]*\{\{? ?[\w.-]+ ?\}""")


class Fault(yaml.MarkedYAMLError):
    """One that a loader has found, and worded."""

    def __init__(self, cause: str, remedy: str, node: yaml.Node) -> None:
        super().__init__(problem=cause, problem_mark=node.start_mark)
        self.remedy = remedy


def stray_key(key: object) -> tuple[str, str] | None:
    """Explain a key without a value that YAML made out of something else."""
    if re.match(r"[^\s:=]+[:=]", str(key)):
        return "a key is run together with its value", "Write a colon and a space between them."
    if re.fullmatch(r"[0-9][0-9.]* ?(?![gG]$)[a-zA-Z]{0,7}", str(key)):
        return (
            "a number has a comma in it, and inside braces a comma ends the value",
            f"{DECIMAL_COMMA} Put a list in brackets.",
        )
    return None


def repeated_key(key: str, *, is_stray: bool = False) -> tuple[str, str]:
    """A stray key stands in braces without a value, so it may be a piece of one."""
    if is_stray:
        cause = "a key that has no value is repeated"
        return stray_key(key) or (cause, "Remove one. Inside braces, a value that has a comma needs quotes.")
    return f"{'a key' if re.search('[:=]', key) else f'the key {key!r:.80}'} is repeated", "Keep one of them."


def unknown_tag(tag: str) -> tuple[str, str]:
    if tag == "!vault":
        return "a `!vault` value is not decrypted in this file", "Write the manifest in an inventory variable instead."
    if tag == "tag:yaml.org,2002:value":
        return "YAML 1.1 gives a bare = a meaning of its own", _QUOTE
    return "a value starts with !, which YAML takes for a tag", _QUOTE


def explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str, str]:
    """Return a line's number, a cause and a remedy."""
    at = error.problem_mark.line if error.problem_mark else 0
    cause = ", ".join(filter(None, [error.context, error.problem]))
    if isinstance(error, Fault):
        return at + 1, cause, error.remedy
    if isinstance(error, OverLimit):
        return at + 1, cause, "Make the file smaller or simpler."
    lines = re.split("\r\n|[\r\n\x85\u2028\u2029]", text)
    # YAML often stumbles only on the line after the one that is wrong.
    nearby = [at, at - 1, *([error.context_mark.line] if error.context_mark else [])]
    for number in (each for each in nearby if 0 <= each < len(lines)):
        for pattern, (likely, remedy) in _SUSPECTS.items():
            if re.search(pattern, lines[number][:1000]):
                return number + 1, likely, remedy
    if at < len(lines) and _BARE_PLACEHOLDER.search(lines[at][:1000]):
        return at + 1, cause, 'Put text that has braces in quotes, as in "train-{lr}".'
    return at + 1, cause, "Correct the YAML there. Text needs quotes if it has `: ` or starts with a sign, such as *."
