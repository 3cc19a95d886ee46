"""Writes reference.md from the schemas, the modules' pages and the commands. `make reference` runs it."""

import ast
import json
import re
from importlib import import_module
from pathlib import Path

import click
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import POLICY_OPTIONS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import resolved
from farfleet.cli.main import cli

REFERENCE = Path(__file__).with_name("reference.md")
PLUGINS = "ansible_collections.farfleet.node.plugins"
MODULES = Path(__file__).parents[1] / "collection/plugins/modules"
VARIABLES = """\
If a host does not set a variable, farfleet leaves that part of the node alone. A variable's keys are also the options
of its module. [The glossary](glossary.md) explains words such as pool, share and makespan."""
ACTION_GROUP = """\
You can set `allow` and `lock_timeout` once for all modules of the action group. A task's own `allow` replaces that
default. The roles always pass `farfleet_allow`, so the default `allow` does not reach them.

```yaml
module_defaults:
  group/farfleet.node.converge: {allow: [restart], lock_timeout: 120}
```"""

UNVERIFIED = """\
If a module has nothing left to change, but cannot confirm that the result is in effect, it returns the reasons in
`unverified` and prints each as a warning."""
EXIT_STATUS = "The exit status is 0 for success, 1 for bad input or a failure, 2 for wrong usage and 3 for drift."
RUN_VARIABLES = {
    "farfleet_on_fault": "What a run does if this node is [sick or busy](running-site.md#sick-and-busy-nodes). `stop`, "
    "the default, stops the run. `skip` leaves this node out, and changes the others.",
    "farfleet_under_repair": "Set it to true, or to a reason, and farfleet "
    "[does not contact the host](running-site.md#a-node-under-repair).",
    "farfleet_hosts": "The host pattern that farfleet's plays run on. The default is `all`. Unlike `--limit`, it does "
    "not affect your own plays in the same playbook. Give it with `-e`: Ansible does not read it from the inventory.",
    "farfleet_pull_mode": "True when a node converges itself, and so cannot be drained or see other nodes. The "
    "playbook `farfleet.node.pull` sets it. Set it yourself only if `ansible-pull` runs a playbook without that one.",
}
DRIVER_ROOT = """\
The absolute path under which NVIDIA's driver is installed on the node. farfleet then looks nowhere else. By default it
uses the host's own driver if that works, and otherwise the GPU Operator's, under `/run/nvidia/driver`."""


def module_pages():
    """Return each public module's DOCUMENTATION, EXAMPLES and RETURN, parsed."""
    pages = {}
    for path in sorted(MODULES.glob("*.py")):
        assignments = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.Assign)]
        page = {node.targets[0].id: yaml.safe_load(ast.literal_eval(node.value)) for node in assignments}
        if not page["DOCUMENTATION"]["short_description"].endswith("(private)"):
            for section in ("options", "attributes"):
                page[section] = with_fragments(page["DOCUMENTATION"], section)
            pages[path.stem] = page
    return pages


def with_fragments(documentation, section):
    """Return a module's `options` or `attributes` with those of its fragments. As in Ansible, the first one wins."""
    entries = documentation.get(section) or {}
    for fragment in documentation["extends_documentation_fragment"]:
        file, _, part = fragment.removeprefix("farfleet.node.").partition(".")
        holder = import_module(f"{PLUGINS}.doc_fragments.{file}").ModuleDocFragment()
        entries = yaml.safe_load(getattr(holder, part.upper() or "DOCUMENTATION")).get(section, {}) | entries
    return entries


def prose(text):
    """Turn Ansible's markup into Markdown that fits in a table's cell."""
    joined = " ".join(text) if isinstance(text, list) else text
    return re.sub(r"\b(?:RV|[OVCMEI])\(([^)]*)\)", r"`\1`", joined).replace("|", r"\|").replace("\n", " ").strip()


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def forms(rule, name):
    rule, name = resolved(rule, name)
    if "const" in rule or "enum" in rule:
        return [f"`{value}`" for value in rule.get("enum") or [rule["const"]]]
    if rule.get("type") == "array" and "enum" in rule.get("items", {}):
        return [f"a list of {', '.join(forms(rule['items'], name))}"]
    if "type" in rule:
        return [
            schemas.TYPE_NAMES[kind] for kind in ([rule["type"]] if isinstance(rule["type"], str) else rule["type"])
        ]
    return [form for option in rule.get("anyOf", rule.get("oneOf", ())) for form in forms(option, name)]


def key_rows(rule, name, prefix=""):
    rule, name = resolved(rule, name)
    if isinstance(rule.get("items"), dict):
        yield from key_rows(rule["items"], name, f"{prefix.removesuffix('.')}[].")
    for key, inner in rule.get("properties", {}).items():
        if name != "policy" and not prefix and key in POLICY_OPTIONS:
            continue
        details = resolved(inner, name)[0]
        default = f"`{json.dumps(details['default'])}`" if "default" in details else ""
        yield [
            f"`{prefix}{key}`",
            ", ".join(dict.fromkeys(forms(inner, name))),
            "required" if key in rule.get("required", ()) else default,
            prose(details.get("description", "")),
        ]
        yield from key_rows(inner, name, f"{prefix}{key}.")


def schema_section(title, name):
    schema = schemas.load(name)
    rows = key_rows(schema, name)
    return [f"### {title}", prose(schema.get("description", "")), table(["Key", "Value", "Default", "Meaning"], rows)]


def field_rows(fields, prefix=""):
    for key, field in fields.items():
        yield [f"`{prefix}{key}`", field.get("type", "str"), prose(field["description"])]
        yield from field_rows(field.get("contains", {}), f"{prefix}{key}.")


def module_section(name, page):
    documentation = page["DOCUMENTATION"]
    options = ", ".join(f"`{option}`" for option in sorted(page["options"]))
    return [
        f"### farfleet.node.{name}",
        prose(documentation["description"]),
        options and f"Options: {options}.",
        table(["Returns", "Type", "Meaning"], field_rows(page["RETURN"])),
    ]


def support_rows(pages):
    for name, page in pages.items():
        attributes = page["attributes"]
        support = [attributes[key]["support"] for key in ("check_mode", "diff_mode", "async")]
        yield [f"`{name}`", *support, ", ".join(f"`{group}`" for group in attributes["action_group"]["membership"])]


def command_section(name):
    command = cli.get_command(None, name)
    context = click.Context(command, info_name=f"farfleet {name}", terminal_width=110, help_option_names=[])
    return [f"### farfleet {name}", f"```text\n{command.get_help(context)}\n```"]


def render():
    parts = ["# Reference", "Generated from the schemas, the modules and the commands by `make reference`."]
    parts += ["## Variables", VARIABLES]
    for concern in CONCERNS.values():
        parts += schema_section(concern.variable, concern.name)
    parts += schema_section("farfleet_hardware", "hardware")
    parts += ["### farfleet_driver_root", DRIVER_ROOT]
    parts += [part for name, meaning in RUN_VARIABLES.items() for part in (f"### {name}", meaning)]
    parts += schema_section("Keys of every converging module; `farfleet_allow` is `allow` for all roles", "policy")
    parts += ["## Files", *schema_section("Task manifest", "workload"), *schema_section("Plan", "plan")]
    parts += ["## Modules", "`ansible-doc farfleet.node.NAME` has each option in full, and examples."]
    pages = module_pages()
    parts += [table(["Module", "Check mode", "Diff", "Async", "Action group"], support_rows(pages)), ACTION_GROUP]
    parts += [UNVERIFIED]
    for name, page in pages.items():
        parts += module_section(name, page)
    parts += ["## Commands", EXIT_STATUS]
    for name in cli.list_commands(None):
        parts += command_section(name)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(render())
