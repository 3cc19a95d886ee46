"""Only the adapter may use what Ansible does not promise to keep."""

import ast

import pytest

from tests.support.fleet import CHECKOUT

ADAPTER = CHECKOUT / "collection/plugins/plugin_utils/ansible_adapter"
SOURCES = [*(CHECKOUT / "collection/plugins").rglob("*.py"), *(CHECKOUT / "src/farfleet").rglob("*.py")]
PUBLIC_PACKAGES = ("ansible.errors.", "ansible.module_utils.", "ansible.plugins.")
# Of an action, a task's result and a templar.
PRIVATE_ATTRIBUTES = {
    *("_task", "_connection", "_play_context", "_loader", "_templar", "_shared_loader_obj", "_display", "_engine"),
    *("_execute_module", "_low_level_execute_command", "_compute_environment_string", "_find_needle"),
    *("_make_tmp_path", "_remove_tmp_path", "_transfer_file", "_transfer_data", "_host", "_result"),
}


def imports(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def private_uses(text):
    nodes = list(ast.walk(ast.parse(text)))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    # A file may have a method or a field of its own with such a name.
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    of_ansible = [name for name in imports(text) if name.partition(".")[0] == "ansible"]
    modules = [name for name in of_ansible if not name.startswith(PUBLIC_PACKAGES) or "._" in name]
    return [*sorted((used & PRIVATE_ATTRIBUTES) - own), *modules]


@pytest.mark.parametrize(
    "text",
    [
        "self._task.args",
        "action._templar",
        "from ansible._internal import x",
        "from ansible import executor",
        "import ansible.executor.task_queue_manager",
    ],
)
def test_a_private_use_is_noticed(text):
    assert private_uses(text)


def test_nothing_outside_the_adapter_uses_ansibles_private_parts():
    using = {path: uses for path in SOURCES if (uses := private_uses(path.read_text()))}
    assert ADAPTER / "action.py" in using
    assert {path: uses for path, uses in using.items() if path.parent != ADAPTER} == {}


def test_no_source_file_imports_mocks_or_ansibles_internal_package():
    banned = ("unittest", "ansible._internal")
    assert [(path, name) for path in SOURCES for name in imports(path.read_text()) if name.startswith(banned)] == []
