"""Documentation only: the action plugin of the same name does the work."""

DOCUMENTATION = r"""
module: pull
short_description: Have a node converge itself from Git
description:
  - Installs a systemd timer, with jitter, that runs C(ansible-pull) for this host.
  - A pull applies the concerns that need no drain, and reports the rest. It never changes these settings.
  - Changing O(interval) or O(jitter) reloads systemd. Where that would cut containers off from their GPUs, it needs
    V(daemon_reload) in O(allow).
requirements:
  - systemd, Git, and C(ansible-pull) with this collection, on the node
extends_documentation_fragment: farfleet.node.converge
options:
  repository:
    description:
      - The Git repository's URL, or its path on the node. It must hold no password or token.
      - Required unless O(state=absent).
    type: str
  branch:
    description: The branch to follow. By default, the repository's own default.
    type: str
  playbook:
    description: The playbook in the repository. It imports C(farfleet.node.pull).
    type: str
    default: pull.yml
  inventory:
    description: The inventory in the repository. By default, the one that its ansible.cfg names.
    type: str
  interval:
    description: Seconds from the end of one pull to the next, before the jitter.
    type: int
    default: 900
  jitter:
    description: Each pull waits a random number of seconds more, up to this many.
    type: int
    default: 300
  require_signed:
    description: Run a commit only if it is signed, by one of O(signers) or with a key in root's GnuPG keyring.
    type: bool
    default: false
  signers:
    description: The SSH public keys that may sign commits.
    type: list
    elements: str
    default: []
  key_file:
    description: The SSH key on the node that may read the repository.
    type: str
  vault_password_file:
    description: The file on the node with the vault password, if the host's variables need one.
    type: str
  program:
    description: The node's C(ansible-pull), by name or path.
    type: str
    default: ansible-pull
  state:
    description: With V(absent), the timer, the settings and the checkout are removed.
    type: str
    choices: [present, absent]
    default: present
"""

EXAMPLES = r"""
- name: Follow the main branch
  farfleet.node.pull:
    repository: git@git.example.com:ops/fleet.git
    branch: main
    key_file: /root/.ssh/fleet
    program: /opt/farfleet/bin/ansible-pull
"""

RETURN = r"""
last_pull:
  description: How the node's last pull went; null before the first.
  returned: success
  type: dict
  contains:
    time: {description: "When it began, in seconds since 1970.", type: int}
    finished: {description: "False while it runs, and after it was killed.", type: bool}
    commit: {description: The commit that it tried., type: str}
    applied: {description: The commit of the last pull that succeeded., type: str}
    error: {description: Why it failed; null if it did not., type: str}
steps:
  description: The steps taken, or in check mode those that would be, each with its disruption and opt-ins.
  returned: success, and when refusing for lack of an opt-in
  type: list
  elements: dict
"""
