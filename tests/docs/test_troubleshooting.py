"""What docs/troubleshooting.md promises of every error, checked against the source."""

import ast
import re
from functools import cache

import pytest

from tests.support.fleet import CHECKOUT

ERRORS = CHECKOUT / "collection/plugins/module_utils/core/errors.py"
# The simulator's errors imitate those of other programs.
SOURCES = [
    path
    for folder in ("collection/plugins", "src/farfleet")
    for path in sorted((CHECKOUT / folder).rglob("*.py"))
    if "simulator" not in path.parts
]
FILLER = re.compile(r"((Fix|Correct|Add) (it|that)|Put (it|that) right)(,? and run again)?\.?|")
# Errors of click, Ansible and Python have one text, which has to say what to do.
FOREIGN = re.compile(r"UsageError|BadParameter|ClickException|Ansible\w*(Error|Fail)|exit|SystemExit")
INSTRUCTION = re.compile(r"\b(add|choose|give|leave|name|remove|run|set|use|write)\b", re.I)


@cache
def trees():
    return {path: ast.parse(path.read_text()) for path in SOURCES}


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


@cache
def error_classes():
    """Return FarfleetError and all that derive from it, by name."""
    classes = [node for tree in trees().values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    found = {each.name: each for each in classes if each.name == "FarfleetError"}
    while more := [each for each in classes if each.name not in found and found.keys() & map(name_of, each.bases)]:
        found |= {each.name: each for each in more}
    return found


@cache
def remedy_positions():
    """Return where each function of the project that takes a `remedy` has it among its arguments."""
    functions = (node for tree in trees().values() for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    arguments = ((each.name, [one.arg for one in each.args.args if one.arg != "self"]) for each in functions)
    return {(name, names.index("remedy")) for name, names in arguments if "remedy" in names}


def has_own_constructor(name):
    return any(getattr(each, "name", "") == "__init__" for each in error_classes()[name].body)


def remedies_in(node):
    """Yield each expression that this node gives as a remedy."""
    if isinstance(node, ast.keyword | ast.Assign):
        names = map(name_of, node.targets) if isinstance(node, ast.Assign) else [node.arg]
        yield from [node.value] if "remedy" in names else []
    elif isinstance(node, ast.Call):
        yield from (each for at, each in enumerate(node.args) if (name_of(node.func), at) in remedy_positions())
    elif isinstance(node, ast.arguments):
        pairs = [*zip(node.args[::-1], node.defaults[::-1], strict=False)]
        pairs += zip(node.kwonlyargs, node.kw_defaults, strict=True)
        yield from (default for argument, default in pairs if argument.arg == "remedy" and default)


def is_filler(value):
    if isinstance(value, ast.IfExp):
        return is_filler(value.body) or is_filler(value.orelse)
    return isinstance(value, ast.Constant) and isinstance(value.value, str) and FILLER.fullmatch(value.value)


def own_words(value):
    """Return the text that is written in a string or an f-string, without what is put into it."""
    parts = value.values if isinstance(value, ast.JoinedStr) else [value]
    return " ".join(each.value for each in parts if isinstance(each, ast.Constant) and isinstance(each.value, str))


def lacks_remedy(node):
    if any(map(is_filler, remedies_in(node))):
        return True
    if isinstance(node, ast.Dict):
        items = {own_words(key): value for key, value in zip(node.keys, node.values, strict=True)}
        return getattr(items.get("failed"), "value", None) is True and "error" not in items
    if not isinstance(node, ast.Call):
        return False
    name, words = name_of(node.func), " ".join(map(own_words, node.args))
    if name == "Relayed":
        return bool(words.strip())
    if name in error_classes() and (name == "FarfleetError" or not has_own_constructor(name)):
        return "remedy" not in (each.arg for each in node.keywords)
    if FOREIGN.fullmatch(name):
        return len(re.findall(r"\w+", words)) > 1 and not INSTRUCTION.search(words)
    return name == "Failure"


def test_every_error_has_a_remedy():
    # errors.py itself makes each `Failure` from an error, and defines `Relayed`, which adds no remedy.
    others = ((path, node) for path, tree in trees().items() if path != ERRORS for node in ast.walk(tree))
    found = [f"{path.relative_to(CHECKOUT)}: {ast.unparse(node)}" for path, node in others if lacks_remedy(node)]

    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "Refused('it is busy')",
        "errors.FarfleetError('it is busy', where='GPU 0')",
        "Refused('it is busy', remedy='')",
        "Refused('it is busy', remedy='Wait.' if soon else '')",
        "remedy = 'Correct it and run again.'",
        "context.fault('it is wrong', '')",
        "def fault(cause, remedy=''): ...",
        "Failure('failed', '', 'it is busy', '')",
        "Relayed(f'{gpu} is busy')",
        "result = {'failed': True, 'msg': 'it is busy'}",
        "AnsibleActionFail('it is busy')",
        "click.UsageError('these two options disagree')",
        "sys.exit(f'there is no node {name}')",
    ],
)
def test_an_error_without_a_remedy_is_noticed(source):
    assert any(map(lacks_remedy, ast.walk(ast.parse(source))))


def test_the_table_has_each_kind_of_error_once():
    settings = (each for error in error_classes().values() for each in error.body if isinstance(each, ast.Assign))
    kinds = {each.value.value for each in settings if name_of(each.targets[0]) == "kind"}
    table = (CHECKOUT / "docs/troubleshooting.md").read_text().partition("## By kind of error")[2].partition("\n## ")[0]

    assert sorted(re.findall(r"(?m)^\| `(\w+)` \|", table)) == sorted(kinds)
