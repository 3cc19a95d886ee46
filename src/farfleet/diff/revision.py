"""Copies a Git revision to a temporary folder. It reads objects only, so no hook or filter runs."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, Unsupported
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import MAX_BYTES

LINK, SUBMODULE, EXECUTABLE = "120000", "160000", "100755"
FETCH = "Fetch it first, if the clone is shallow or partial."


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str
    # The top of the working tree, and of the revision's copy.
    top: Path
    copy: Path

    def place_of(self, path: Path) -> Path:
        """Return where the copy has a path of the working tree. Any other path stays as it is."""
        path = Path(os.path.abspath(path))
        if path.is_relative_to(self.copy):
            return path
        inside = next((each for each in (path, path.resolve()) if each.is_relative_to(self.top)), None)
        return self.copy / inside.relative_to(self.top) if inside else path


@contextmanager
def copied(name: str, folder: Path) -> Iterator[Revision]:
    """`folder` is anywhere in the working tree."""
    top = Path(_git(folder, "rev-parse", "--show-toplevel", remedy="Run farfleet in the fleet's Git repository.")[:-1])
    commit = _commit(name, top)
    with tempfile.TemporaryDirectory(prefix="farfleet-diff-") as temporary:
        revision = Revision(name, commit, top, Path(temporary).resolve())
        links = dict(_write_tree(top, commit, revision.copy))
        # No commit changes an ignored file, such as a kubeconfig, so both sides have the same one.
        ignored = _git(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        targets = {revision.copy / each: top / each for each in ignored.split("\0")[:-1]}
        for link, target in links.items():
            meant = Path(os.path.normpath(top / link.parent.relative_to(revision.copy) / target))
            targets[link] = revision.place_of(meant)
        # Links come last, and never go inside another link, so that nothing is written through one.
        for link, meant in sorted(targets.items()):
            if link.parent.resolve() == link.parent and not os.path.lexists(link):
                with suppress(NotADirectoryError, FileExistsError):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(meant)
        yield revision


def _commit(name: str, top: Path) -> str:
    if name.startswith("-"):
        raise InvalidInput("a revision cannot start with a dash", where=name, remedy="Name a branch, tag or commit.")
    try:
        # In two steps, because a revision such as `:/text` would take a suffix for part of its text.
        found = _git(top, "rev-parse", "--verify", "--quiet", name).strip()
        return _git(top, "rev-parse", "--verify", "--quiet", f"{found.replace('^', '?')}^{{commit}}").strip()
    except InvalidInput as error:
        if not _git(top, "rev-list", "--all", "--max-count=1"):
            cause, remedy = "this repository has no commit to compare with", "Commit what the nodes have now."
            raise InvalidInput(cause, where=str(top), remedy=remedy) from error
        remedy = f"Name one branch, tag or commit. {FETCH}"
        raise InvalidInput("Git knows no such commit", where=name, remedy=remedy) from error


def _write_tree(repository: Path, commit: str, copy: Path) -> Iterator[tuple[Path, str]]:
    """Write the files, and yield each link with its target."""
    listed = _git(repository, "ls-tree", "-r", "-z", "--long", commit, remedy=FETCH).split("\0")[:-1]
    with _start(repository, "cat-file", "--batch") as reader:
        assert reader.stdin and reader.stdout
        for entry in listed:
            fields, _, name = entry.partition("\t")
            mode, _, key, size = fields.split()
            if name.startswith("/") or ".." in name.split("/"):
                raise InvalidInput("this path leaves the repository", where=f"{commit}:{name}", remedy="Remove it.")
            path = copy / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if mode == SUBMODULE:
                if (repository / name / ".git").exists():
                    yield from _write_tree(repository / name, key, path)
            elif not size.isdecimal():
                raise InvalidInput("Git does not have this file", where=f"{commit}:{name}", remedy=FETCH)
            elif int(size) <= MAX_BYTES:  # farfleet reads no larger file.
                reader.stdin.write(f"{key}\n".encode())
                reader.stdin.flush()
                reader.stdout.readline()
                content = reader.stdout.read(int(size) + 1)[:-1]
                if mode == LINK:
                    yield path, os.fsdecode(content)
                else:
                    path.write_bytes(content)
                    # The mode tells an inventory script from a file that is read.
                    path.chmod(0o700 if mode == EXECUTABLE else 0o600)


def _git(folder: Path, *arguments: str, remedy: str = "Check that `git status` works there.") -> str:
    with _start(folder, *arguments) as process:
        output, complaint = process.communicate()
    if process.returncode:
        cause = os.fsdecode(complaint).strip().partition("\n")[0].removeprefix("fatal: ")
        raise InvalidInput(f"Git says: {cause}", where=str(folder), remedy=remedy)
    return os.fsdecode(output)


def _start(folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    # A partial clone would fetch what it lacks, and a file monitor is a program that the repository's settings name.
    environment = {**os.environ, "GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe)
    except FileNotFoundError as error:
        raise Unsupported("git is not on PATH", remedy="Install Git.") from error
