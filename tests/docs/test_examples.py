"""The manual and the modules' pages say what the code does."""

import re
import shlex

import click
import pytest
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import POLICY_OPTIONS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import parse_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.variables import (
    DRIVER_ROOT,
    ON_FAULT,
    UNDER_REPAIR,
    driver_root,
    repair_reason,
    skips_faults,
)
from docs import write_reference
from farfleet.cli.main import cli
from farfleet.validation.hosts import KNOWN_VARIABLES
from tests.support.fleet import CHECKOUT
from tests.support.transcripts import Command, steps

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
ROLES = sorted(CHECKOUT.glob("roles/*"))
MODULES = write_reference.module_pages()
SCHEMA_OF = {
    "batch": "batch",
    "container_runtime": "runtime",
    "cpuset": "cpusets",
    "mig": "mig",
    "mlu_cards": "mlu",
    "mlu_plugin": "mlu",
    "node_labels": "labels",
    "pull": "pull",
    "reconcile": "reconcile",
    "scheduler_config": "scheduler_config",
}
COMMON_OPTIONS = {"declaration", *POLICY_OPTIONS}
WITHOUT_EXAMPLE = {"architecture.md", "glossary.md", "reference.md", "testing.md"}
# The agent's Python package, and a variable that `farfleet export` passes to Ansible.
NOT_FOR_USERS = {"farfleet_agent", "farfleet_survey_manifest_to"}


def text_of(pattern):
    return "".join(path.read_text() for path in CHECKOUT.glob(pattern))


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def headings(page):
    return re.findall(r"^#+ (.*)", prose(page), re.M)


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings(page)}


def blocks(language):
    return [
        pytest.param(text, id=f"{page.relative_to(CHECKOUT)}-{number}")
        for page in [*PAGES, *(role / "README.md" for role in ROLES)]
        for number, text in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S), 1)
    ]


def check(data):
    """Validate all of farfleet's that is in the data, at any depth, and return how many things that was."""
    if isinstance(data, list):
        return sum(map(check, data))
    if not isinstance(data, dict):
        return 0
    if "version" in data and data.keys() & {"tasks", "services"}:
        manifest = parse_manifest(Document(data, "example"))
        return len(manifest.tasks) + len(manifest.services)
    if "mig-configs" in data:
        for entries in data["mig-configs"].values():
            schemas.require_valid("mig_parted", Document(entries, "example"))
        return len(data["mig-configs"])
    return sum(check_entry(str(key), value) + check(value) for key, value in data.items())


def check_entry(key, value):
    if key == "farfleet_allow":
        schemas.require_valid("policy", Document({"allow": value}, key))
    elif key == "farfleet_hardware":
        schemas.require_valid("hardware", Document(value, key))
    elif key == DRIVER_ROOT:
        assert driver_root({key: value}.get)
    elif key in (ON_FAULT, UNDER_REPAIR):
        assert skips_faults({key: value}.get) or repair_reason({key: value}.get)
    elif key == "farfleet_hosts":
        assert isinstance(value, str)
    elif key.startswith("farfleet_"):
        schemas.require_valid(CONCERNS[key.removeprefix("farfleet_")].name, Document(value, key))
    elif key == "group/farfleet.node.converge":
        schemas.require_valid("policy", Document(value, key))
    elif key == "ansible.builtin.import_playbook" and value.startswith("farfleet.node."):
        assert (CHECKOUT / f"playbooks/{value.removeprefix('farfleet.node.')}.yml").exists()
    elif key.startswith("farfleet.node."):
        module, options = key.removeprefix("farfleet.node."), value or {}
        assert set(options) <= set(MODULES[module]["options"])
        if module in SCHEMA_OF and "declaration" not in options:
            schemas.require_valid(SCHEMA_OF[module], Document(options, key))
    else:
        return 0
    return 1


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_yaml_example_is_valid(text):
    templated = re.sub(r"\{\{ .*? \}\}", "example", text)
    assert check(list(yaml.safe_load_all(templated))) or "farfleet" not in text


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_are_valid(name):
    assert check(MODULES[name]["EXAMPLES"])


@pytest.mark.parametrize("text", [block for block in blocks("(?:sh|console)") if "farfleet " in block.values[0]])
def test_a_command_example_parses(text):
    for line in re.findall(r"^(?:\$ )?(?:sudo )?farfleet ([^|>\n]*)", text.replace("\\\n", " "), re.M):
        name, *arguments = shlex.split(line, comments=True)
        command = cli.get_command(None, name)
        assert command, line
        _, surplus, _ = command.make_parser(click.Context(command)).parse_args(arguments)
        assert not surplus, line


@pytest.mark.parametrize("name", SCHEMA_OF)
def test_a_modules_page_has_its_schemas_options(name):
    documented = MODULES[name]["options"]
    schema = schemas.load(SCHEMA_OF[name])["properties"]
    assert set(documented) - {"share"} - COMMON_OPTIONS == set(schema) - COMMON_OPTIONS
    for option in set(documented) & set(schema):
        rule, _ = write_reference.resolved(schema[option], SCHEMA_OF[name])
        assert documented[option].get("default") == rule.get("default"), option
        assert "enum" not in rule or list(documented[option]["choices"]) == rule["enum"], option


@pytest.mark.parametrize("role", [role for role in ROLES if role.name != "converge"], ids=lambda role: role.name)
def test_a_roles_readme_names_its_variables_and_results(role):
    variables = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
    results = re.findall(r"register: (\w+)", "".join(path.read_text() for path in role.glob("tasks/*.yml")))
    assert set(re.findall(r"`(farfleet_\w+)`", (role / "README.md").read_text())) == {*variables, *results}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_name_headings_that_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", prose(page))
    missing = [f"{path}#{name}" for path, name in links if name not in anchors(page.parent / (path or page.name))]
    assert missing == []


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "testing.md"], ids=lambda page: page.name)
def test_only_one_page_says_what_is_tested(page):
    assert [heading for heading in headings(page) if re.search(r"\btest(ed|ing)\b", heading, re.I)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "reference.md"], ids=lambda page: page.name)
def test_output_is_shown_only_where_it_is_replayed(page):
    """A plain block may be a file that the example saves. The replay does not see an indented `console` block."""
    found = re.findall(r"^(<!-- save: \S+ -->\s+)?( *```\w*)\n(.*?)^ *```$", page.read_text(), re.M | re.S)
    assert [
        text for saved, fence, text in found if not saved and re.fullmatch(r" *```(text)?| +```console", fence)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_a_replayed_example_unless_it_is_for_looking_up(page):
    has_example = any(isinstance(step, Command) and step.shown for step in steps(page.read_text()))
    assert has_example or page.name in WITHOUT_EXAMPLE


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_reference_has_every_variable_that_users_set():
    tasks = text_of("playbooks/**/*.yml") + text_of("roles/*/tasks/*.yml")
    plugins = text_of("collection/plugins/**/*.py")
    named = re.findall(r"\bfarfleet_\w+", tasks) + re.findall(r'"(farfleet_\w+)"', plugins)
    set_by_tasks = re.findall(r"register: (\w+)", tasks) + re.findall(r"^ +(farfleet_\w+):", tasks, re.M)
    from_users = {*KNOWN_VARIABLES, *set(named).difference(set_by_tasks, NOT_FOR_USERS)}
    assert from_users == set(re.findall(r"farfleet_\w+", " ".join(headings(write_reference.REFERENCE))))


def test_the_reference_is_up_to_date():
    assert write_reference.REFERENCE.read_text() == write_reference.render(), "run `make reference`"
