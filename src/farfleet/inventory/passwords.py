"""Gets each password once, before Ansible starts, and hands it over without a file, an argument or a variable."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from getpass import getpass
from pathlib import Path
from threading import Thread

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput

from .options import AnsibleOptions, Password

PROMPTS = ("prompt", "prompt_ask_vault_pass")
NO_PROMPTS = dict.fromkeys(("ANSIBLE_ASK_PASS", "ANSIBLE_BECOME_ASK_PASS", "ANSIBLE_ASK_VAULT_PASS"), "false")
CONNECTION_FILE, BECOME_FILE = "--connection-password-file=", "--become-password-file="


@dataclass(frozen=True)
class PasswordSources:
    """The fields are named after Ansible's flags."""

    ask_pass: bool = False
    connection_password_file: str | None = None
    ask_become_pass: bool = False
    become_password_file: str | None = None
    ask_vault_pass: bool = False
    vault_password_file: Sequence[str] = ()
    vault_id: Sequence[str] = ()


def with_passwords(options: AnsibleOptions, given: PasswordSources) -> AnsibleOptions:
    """Ask as Ansible would, for the flags and for ansible.cfg. Its own prompts would be lost under a spinner."""
    from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import AnsibleConfig

    config, found, environment = AnsibleConfig(), _Found(), dict(NO_PROMPTS)
    typed = b""
    if given.connection_password_file:
        found.read(CONNECTION_FILE, given.connection_password_file)
    elif given.ask_pass or config["DEFAULT_ASK_PASS"]:
        typed = found.ask(CONNECTION_FILE, "SSH password")
    if given.become_password_file:
        found.read(BECOME_FILE, given.become_password_file)
    elif given.ask_become_pass or config["DEFAULT_BECOME_ASK_PASS"]:
        found.ask(BECOME_FILE, "BECOME password" + "[defaults to SSH password]" * bool(typed), typed)
    identities = list(given.vault_id)
    if any(each.split("@", 1)[-1] in PROMPTS for each in config["DEFAULT_VAULT_IDENTITY_LIST"]):
        identities[:0], environment["ANSIBLE_VAULT_IDENTITY_LIST"] = config["DEFAULT_VAULT_IDENTITY_LIST"], ""
    for identity in identities:
        label, source = identity.split("@", 1) if "@" in identity else ("", identity)
        label = label or config["DEFAULT_VAULT_IDENTITY"]
        if source in PROMPTS:
            found.ask_for_vault(f"--vault-id={label}@", f"Vault password ({label})")
        else:
            found.read(f"--vault-id={label}@", source)
    for name in given.vault_password_file:
        found.read("--vault-password-file=", name)
    if given.ask_vault_pass or (config["DEFAULT_ASK_VAULT_PASS"] and not given.vault_password_file):
        found.ask_for_vault("--vault-password-file=", "Vault password")
    return replace(options.with_flags(*found.flags), passwords=tuple(found.passwords), environment=environment)


@dataclass
class _Found:
    flags: list[str] = field(default_factory=list)
    passwords: list[Password] = field(default_factory=list)

    def read(self, flag: str, name: str) -> None:
        """Ansible reads a file or runs a script itself. A pipe, such as `<(pass show x)`, can be read only once."""
        path = Path(os.path.expandvars(name)).expanduser().absolute()
        if name != "-" and (path.is_dir() or not path.exists()):
            raise InvalidInput("there is no such password file", where=name, remedy="Check the path.")
        if name == "-" or not path.is_file() or path.parts[1:3] in (("dev", "stdin"), ("dev", "fd")):
            self.passwords.append(Password(flag, sys.stdin.buffer.read() if name == "-" else path.read_bytes()))
        else:
            self.flags.append(f"{flag}{path}")

    def ask(self, flag: str, prompt: str, default: bytes = b"") -> bytes:
        try:
            text = os.fsencode(getpass(f"{prompt}: ")) or default
        except EOFError:
            raise InvalidInput(
                "no password was typed",
                where=prompt,
                remedy="Without a terminal, name a password file,"
                " as with --become-password-file or --vault-password-file.",
            ) from None
        self.passwords += [Password(flag, text)] if text else []
        return text

    def ask_for_vault(self, flag: str, prompt: str) -> None:
        if not self.ask(flag, prompt).strip():
            raise InvalidInput(
                "no password was typed", where=prompt, remedy="Type the vault's password, which cannot be empty."
            )


@contextmanager
def handed_over(password: Password) -> Iterator[str]:
    """Yield the flag for one run of Ansible. It names a pipe, so that even a kill leaves no password on the disk."""
    with tempfile.TemporaryDirectory(prefix="farfleet-") as folder:
        pipe = Path(folder, "password")
        os.mkfifo(pipe, 0o600)
        writer = Thread(target=pipe.write_bytes, args=[password.text], daemon=True)
        writer.start()
        try:
            yield f"{password.flag}{pipe}"
        finally:
            # If Ansible ended before it read the pipe, the writer still waits for a reader.
            with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as unread:
                while writer.is_alive():
                    unread.read()
                    writer.join(0.01)
