"""What this checkout offers, one promise to a line. A release keeps its lines in names.txt."""

import inspect
import json
import pkgutil
import re
from importlib import import_module

from farfleet import simulator
from tests.promises import internals, machines
from tests.support.fleet import CHECKOUT

COLLECTION = CHECKOUT / "collection"
PRIVATE = "(private)"
# Mappings whose keys are data, such as host names.
KEYED_BY_DATA = ("hosts", "errors", "diff")


def offered(fleet):
    found = (_modules(fleet), _roles(fleet), _playbooks(), _reference(), _commands(), _error_kinds(), _simulator())
    return {line for lines in found for line in lines}


def converged_outputs(fleet):
    """Return what the commands print for the scene `converged`, once it has drifted."""
    machines.cause_drift(fleet)
    commands = {
        "audit.json": ["audit", "--json", "--limit=docker,containerd"],
        "audit.prom": ["audit", "--format=prometheus", "--limit=docker,containerd"],
        "plan.json": ["plan", "workloads/serving.yml", "--gpus=A30:1", "--json"],
    }
    return {name: _output(fleet, *words) for name, words in commands.items()}


def status_output(fleet):
    return _output(fleet, "status", "--json", "-i", "inventory.yml")


def in_outputs(outputs):
    lines = set()
    for name, text in outputs.items():
        if name.endswith(".json"):
            lines |= {f"output {name} {path}" for path in key_paths(json.loads(text), KEYED_BY_DATA)}
        else:
            for metric, labels in re.findall(r"(?m)^(\w+)(\S*) ", text):
                lines |= {f"metric {metric}", *(f"metric {metric} {each}" for each in re.findall(r"(\w+)=", labels))}
    return lines


def key_paths(value, keyed_by_data, above=""):
    """Return the path of every key in a JSON document, such as gpus[].uuid."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, keyed_by_data, f"{above}[]")}
    paths = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        path = f"{above}.{'*' if above.rpartition('.')[2] in keyed_by_data else key}".lstrip(".")
        paths |= {path} if path.endswith("diff") else {path, *key_paths(item, keyed_by_data, path)}
    return paths


def _output(fleet, *words):
    done = fleet.command("farfleet", *words)
    assert done.returncode in (0, 3), done.stdout + done.stderr
    return done.stdout


def _documentation(fleet, kind, names):
    done = fleet.command("ansible-doc", "--json", f"--type={kind}", *(f"farfleet.node.{name}" for name in names))
    assert done.returncode == 0, done.stderr
    return {name.removeprefix("farfleet.node."): page for name, page in json.loads(done.stdout).items()}


def _modules(fleet):
    names = [path.stem for path in COLLECTION.glob("plugins/modules/[a-z]*.py")]
    for name, page in _documentation(fleet, "module", names).items():
        if not page["doc"]["short_description"].endswith(PRIVATE):
            yield f"module {name}"
            yield from _options(f"module {name} option ", page["doc"].get("options") or {})
            yield from _return_values(f"module {name} returns ", page.get("return") or {})


def _options(prefix, options):
    for name, option in options.items():
        yield prefix + name
        yield from _traits(prefix + name, option.get("required"), option.get("default"), option.get("choices") or ())
        yield from _options(f"{prefix}{name}.", option.get("suboptions") or {})


def _traits(subject, required, default, choices):
    """That an option may be left out is a promise too, and so is having no default."""
    if not required:
        yield f"{subject} default {json.dumps(default)}"
    yield from (f"{subject} choice {choice}" for choice in choices)


def _return_values(prefix, values):
    for name, value in values.items():
        yield prefix + name
        yield from _return_values(f"{prefix}{name}.", value.get("contains") or {})


def _roles(fleet):
    for name, page in _documentation(fleet, "role", [path.name for path in COLLECTION.glob("roles/*")]).items():
        main = page["entry_points"]["main"]
        if not main["short_description"].endswith(PRIVATE):
            yield f"role {name}"
            yield from _options(f"role {name} variable ", main["options"])
            tasks = "".join(path.read_text() for path in COLLECTION.glob(f"roles/{name}/tasks/*.yml"))
            yield from (f"role {name} registers {each}" for each in re.findall(r"register: (\w+)", tasks))


def _playbooks():
    return (f"playbook {path.stem}" for path in COLLECTION.glob("playbooks/*.yml"))


def _reference():
    """The reference is generated from the schemas, and another test keeps it current."""
    text = (CHECKOUT / "docs/reference.md").read_text().partition("\n## Modules")[0]
    for section in text.split("\n### ")[1:]:
        heading = section.partition("\n")[0]
        variable = re.search(r"farfleet_\w+", heading)
        subject = f"variable {variable[0]}" if variable else f"file {heading.lower().replace(' ', '_')}"
        yield subject
        for key, value, default in re.findall(r"(?m)^\| `(\S+)` \| (.*?) \| (.*?) \|", section):
            yield f"{subject} key {key}"
            stated = json.loads(default.strip("`")) if default.startswith("`") else None
            yield from _traits(f"{subject} key {key}", default == "required", stated, re.findall("`(.*?)`", value))
    if "farfleet_pull_mode" in internals.source():
        yield "variable farfleet_pull_mode"


def _commands():
    for name, command in internals.commands().items():
        subject = f"command {name}"
        yield subject
        arguments = [each for each in command["params"] if each["param_type_name"] == "argument"]
        for each in command["params"]:
            flags = [*each["opts"], *each["secondary_opts"]]
            for flag in [f"argument {arguments.index(each) + 1}"] if each in arguments else flags:
                yield f"{subject} {flag}"
                default = each["default"] if isinstance(each["default"], (str, int, float)) else None
                yield from _traits(f"{subject} {flag}", each["required"], default, each["type"].get("choices", ()))


def _error_kinds():
    return (f"error {kind}" for kind in internals.error_kinds())


def _simulator():
    for name in simulator.__all__:
        public, subject = getattr(simulator, name), f"simulator {name}"
        yield from _callable(subject, public)
        for member in (each for each in vars(public) if not each.startswith("_")):
            yield from _callable(f"{subject}.{member}", getattr(public, member))
    yield from _simulator_modules()
    yield from (f"simulator card {model}" for model in internals.SIMULATED_MODELS)
    for option, default in internals.SIMULATOR_DEFAULTS.items():
        yield from _traits(f"simulator option {option}", False, default, internals.SIMULATOR_CHOICES.get(option, ()))


def _simulator_modules():
    for module in pkgutil.walk_packages(simulator.__path__, f"{simulator.__name__}."):
        for name, thing in vars(import_module(module.name)).items():
            if not name.startswith("_") and callable(thing) and getattr(thing, "__module__", None) == module.name:
                yield f"simulator {module.name.removeprefix('farfleet.simulator.')}.{name}"


def _callable(subject, thing):
    yield subject
    parameters = inspect.signature(thing).parameters.values() if callable(thing) else ()
    for position, each in enumerate((each for each in parameters if each.name != "self"), 1):
        yield f"{subject} parameter {each.name}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{subject} parameter {each.name} position {position}"
        if each.default is not each.empty:
            yield f"{subject} parameter {each.name} default {each.default!r}"
