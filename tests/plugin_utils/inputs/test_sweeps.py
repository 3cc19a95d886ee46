"""`matrix` and `defaults`."""

import json
import subprocess
from pathlib import Path
from random import Random

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import sweeps
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import (
    Task,
    Trial,
    manifest_in,
    read_manifest,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.templates import shell_template


def tasks(text):
    return manifest_in(f"version: 1\n{text}", Path("w.yml")).tasks


def test_a_matrix_fills_every_text_of_its_task_and_of_no_other():
    first, *rest, plain = tasks("""\
defaults: {memory_gb: 8, dir: "runs/{lr}", retries: 1, env: {A: all, B: all}}
tasks:
  - name: t-{lr}-{seed}
    matrix: {lr: [0.10, 1e-4], seed: [007, +1]}
    command: [train, "{lr}", "--seed={seed}", "{other}", "${lr}"]
    trial: {command: "train {lr}", scale: 50}
    image: trainer:{seed}
    env: {B: "{seed}"}
    user: "{seed}"
    retries: 0
  - {name: "{lr}", command: "echo {lr}", trial: {scale: 2}}
""")
    assert first == Task(
        "t-0.10-007",
        memory_gb=8,
        command=("train", "0.10", "--seed=007", "{other}", "${lr}"),
        trial=Trial(("sh", "-c", "train 0.10"), 50),
        image="trainer:007",
        dir="runs/0.10",
        env={"A": "all", "B": "007"},
        user="{seed}",
        sweep="t-{lr}-{seed}",
    )
    assert [task.name for task in rest] == ["t-0.10-+1", "t-1e-4-007", "t-1e-4-+1"]
    assert rest[1].where() == "w.yml:4: tasks[0] (lr=1e-4, seed=007)"
    assert (plain.name, plain.dir, plain.retries, plain.sweep) == ("{lr}", "runs/{lr}", 1, None)
    assert plain.trial == Trial(("sh", "-c", "echo {lr}"), 2)


def test_a_value_is_not_filled_in_turn():
    [task] = tasks("tasks: [{name: '{a}{b}', matrix: {a: ['{b}'], b: ['{a}']}}]")
    assert task.name == "{b}{a}"


def test_true_and_false_keep_their_spelling():
    found = tasks("tasks: [{name: '{a}', matrix: {a: [true, True, FALSE, no, on]}}]")
    assert [task.name for task in found] == ["true", "True", "FALSE", "no", "on"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("name: 'a{x}', matrix: {x: [1], y: [1, 2]}", r"name \(x=1, y=2\): 'a1' .*\[1\] \(x=1, y=1\). Put \{y\} in"),
        ("name: 'a{x}', matrix: {x: [1, 1]}", "List each value once"),
        ("name: '{x}{y}', matrix: {x: [1, 11], y: [1, 11]}", r"\(x=11, y=1\): '111' is also"),
        ("name: '{x}', matrix: {x: [a, first]}", r"\(x=first\): 'first' is also the name of tasks\[0\]\."),
        ("name: '{x}', matrix: {x: [a, '']}", r"\(x=\): the name becomes ''"),
        (r"""name: '{x}', matrix: {x: ["a\nb"]}""", r"the name becomes 'a\\nb'"),
        ("name: a, dir: '{x}', matrix: {x: ['']}", "`dir` becomes empty"),
        ("name: a, matrix: {x: []}", "matrix.x: this is not a list"),
        ("name: a, matrix: {x: 1..5}", "matrix.x: this is not a list"),
        ("name: a, matrix: {x: [1, null]}", r"matrix.x\[1\]: the value is missing"),
        ("name: a, matrix: {x: [[1, 2]]}", r"matrix.x\[0\]: the value is not text or a number"),
        ("name: a, matrix: {learning rate: [1]}", "Start a key with a letter"),
        ("name: a, matrix: [1, 2]", "matrix: this is not a mapping"),
    ],
)
def test_a_fault_names_the_written_task(entry, message):
    with pytest.raises(InvalidInput, match=rf"^w.yml:4: tasks\[1\].*{message}"):
        tasks(f"tasks:\n  - name: first\n  - {{{entry}}}")


def test_a_fault_in_defaults_is_named_once_and_there():
    with pytest.raises(InvalidInput, match=r"^w.yml:2: defaults.timeout: 'soon' is not a time[^\n]*$"):
        tasks("defaults: {timeout: soon}\ntasks: [{name: a}, {name: b}]")


def test_a_value_that_only_env_shows_is_masked():
    with pytest.raises(InvalidInput, match=r"\(key=\*\*\*\)") as raised:
        tasks("tasks: [{name: a, matrix: {key: [hunter2, hunter3]}, env: {KEY: '{key}'}}]")
    assert "hunter" not in str(raised.value)


def sweep(name, keys, values, rest=""):
    matrix = ", ".join(f"k{key}: {list(range(values))}" for key in range(keys))
    return f"{{name: '{name}{{k0}}-{{k1}}', matrix: {{{matrix}}}, {rest}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"tasks: [{sweep('a', 6, 10)}]", "1,000,000 tasks, over the limit of 100,000"),
        (f"tasks: [{sweep('a', 900, 9)}]", "over the limit of 100,000"),
        (f"tasks: [{sweep('a', 2, 300)}, {sweep('b', 2, 300)}]", r"tasks\[1\]: .* 180,000 tasks"),
        (f"tasks: [{sweep('a', 2, 300, 'command: ' + 'x' * 9000)}]", "128 MiB"),
        (f"tasks: [{{name: a, matrix: {{k: [{'x' * 50_000}]}}, command: '{'{k}' * 5000}'}}]", "128 MiB"),
        (f"defaults: {{command: {'x' * 10**6}}}\ntasks: {[{'name': f'a{n}'} for n in range(200)]}", "128 MiB"),
    ],
    ids=range(6),
)
def test_a_limit_is_checked_before_anything_is_expanded(monkeypatch, text, message):
    monkeypatch.delattr(sweeps.Sweep, "filled")
    with pytest.raises(InvalidInput, match=message):
        tasks(text)


# Each is one word of a shell's line, and what it should come to with V for the value.
WORDS = {
    "{k}": "V",
    "a{k}{k}b": "aVVb",
    "'a {k}'": "a V",
    '"a {k}"': "a V",
    "\"it's {k}\"'\"{k}'": "it's V\"V",
    "\\'{k}\\\"": "'V\"",
    '"\\"{k}"': '"V',
    "'\\'{k}": "\\V",
    "$k{k}": "setV",
    '"$k{k}"': "setV",
    "${k}{k}": "setV",
    "\\{k}": "{k}",
    "a#{k}": "a#V",
    "$#{k}": "0V",
    "$((1<<2)){k}": "4V",
    '"$\'{k}"': "$'V",
    "'${k} $'{k}": "${k} $V",
    '"$(printf %s {k} \'{k}\' "{k}" .)"': "VVV.",
    '"`echo a`{k}"': "aV",
    '"$( (echo a) ){k}"': "aV",
    "$(echo a)#{k}": "a#V",
    "a\\ #{k}": "a #V",
}


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_value_stays_text_wherever_it_stands_in_a_line(shell, tmp_path):
    random, script, expected = Random(1), "k=set\n", []
    for _ in range(150):
        words = random.choices(list(WORDS), k=3)
        value = "".join(random.choices([*"'\"\\$`;&|<>()*?~#! \n={}a1", "$(echo x)", "{k}"], k=random.randrange(5)))
        script += shell_template(f"printf '%s\\0' {' '.join(words)} # it's {{k}}\n", ["k"]).fill({"k": value})
        expected += [WORDS[word].replace("V", value) for word in words]
    done = subprocess.run([shell, "-c", script], capture_output=True, text=True, cwd=tmp_path, check=True)
    assert done.stdout.split("\0")[:-1] == expected


@pytest.mark.parametrize(
    ("line", "value", "filled"), [("echo {k}>out", "2", "echo '2'>out"), ("{k} x", "A=1", "'A=1' x")]
)
def test_a_plain_value_does_not_become_syntax(line, value, filled):
    assert shell_template(line, ["k"]).fill({"k": value}) == filled


@pytest.mark.parametrize(
    "line", ["echo `echo {k}`", "echo $((1+{k}))", "echo ${a:-{k}}", "cat <<E\n{k}\nE", "echo $'a' {k}"]
)
def test_a_place_that_cannot_be_quoted_takes_only_plain_values(line):
    entry = {"name": "a{k}", "command": line}
    [task] = tasks(f"tasks: [{json.dumps(entry | {'matrix': {'k': [5]}})}]")
    assert task.command[2] == line.replace("{k}", "5")
    with pytest.raises(InvalidInput, match=r"\(k=a;b\): .*cannot be quoted for the shell. Set a variable"):
        tasks(f"tasks: [{json.dumps(entry | {'matrix': {'k': ['a;b']}})}]")


class Saver:
    """Writes one manifest, in a way that the seed chooses. Without a seed, it is the plain way."""

    def __init__(self, seed=None):
        self.random = Random(seed)
        self.pick = (lambda *forms: forms[0]) if seed is None else (lambda *forms: self.random.choice(forms))
        self.is_json = self.pick(False, False, True)

    def content(self):
        pick = self.pick

        def time():
            return pick("5400", "5400.0", "5.4e3", "1h30m", "90 min", "1.5H", "01:30:00", "0-01:30:00")

        def table(figure):
            return {pick("1g", "1G"): figure(), pick("7g.80gb", "7G.80GB"): figure()}

        sweep = {
            "name": "é-{lr}-{on}",
            "matrix": {"lr": ["0.10", "1e-4", "007"], "on": ["true", "False", "no"]},
            "command": ["train", "{lr}", "3.10"],
            "seconds": table(time),
            "trial": {"command": "train '{on}' # short", "scale": pick("50", "50.0")},
        }
        common = {"memory_gb": pick("24", "24GB", "24 gb", "24000MB"), "timeout": time(), "env": {"LR": "0.001"}}
        written = [sweep, {"name": "b", "seconds": time(), "retries": "2"}]
        service = {"name": "s", "rate": pick("2400", "2.4e3"), "throughput": table(lambda: "180.5")}
        top = {"version": "1", "services": [service | {"one_size": pick("true", "True", "yes")}]}
        inline = [common | task for task in written]
        return top | pick({"tasks": inline}, {"defaults": common, "tasks": written}, {"x-a": common, "tasks": inline})

    def text(self, value, indent=None):
        """An indent of None is for the inside of braces."""
        if isinstance(value, str):
            is_bare = not set(value) & set("{'") and not self.is_json
            is_bare |= value in ("1", "2", "5.4e3", "0.10", "1e-4", "3.10", "true")
            return self.pick(json.dumps(value, ensure_ascii=self.pick(False, True)), *[value] * 2 * is_bare)
        if indent is None or self.is_json or self.pick(False, False, True):
            if isinstance(value, list):
                return f"[{', '.join(map(self.text, value))}]"
            return "{" + ", ".join(f"{self.text(key)}: {self.text(value[key])}" for key in self.order(value)) + "}"
        items = [("-", each) for each in value] if isinstance(value, list) else None
        items = items or [(f"{key}:", value[key]) for key in self.order(value)]
        inner = indent + self.pick(2, 4)
        gaps = ("\n", "\n\n", "  \n", " # note: {lr}\n")
        return "".join(f"{self.pick(*gaps)}{' ' * indent}{head} {self.text(each, inner)}" for head, each in items)

    def order(self, mapping):
        return self.pick(list(mapping), sorted(mapping), list(reversed(mapping)))

    def save(self, folder):
        path = folder / ("w.json" if self.is_json else self.pick("w.yml", "W.YAML", "w"))
        text = ("" if self.is_json else self.pick("", "---\n")) + self.text(self.content(), 0) + self.pick("\n", "")
        path.write_bytes(text.replace("\n", self.pick("\n", "\r\n", "\r")).encode(self.pick("utf-8", "utf-8-sig")))
        return path


def test_a_manifest_reads_the_same_however_it_is_saved(tmp_path):
    def read(saver):
        manifest = read_manifest(saver.save(tmp_path))
        return {task.name: task for task in manifest.tasks}, manifest.services

    plain = read(Saver())
    assert plain[0]["é-0.10-False"].command == ("train", "0.10", "3.10")
    for seed in range(200):
        assert read(Saver(seed)) == plain, seed
