#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: pull
short_description: Have a node converge itself from Git
description:
  - Installs a systemd timer, with jitter, that runs C(ansible-pull) for this host.
  - A pull makes the changes that need no drain, and reports the others. It never changes the pull settings themselves.
  - Changing O(interval) or O(jitter) reloads systemd. Where that would cut containers off from their GPUs, it needs
    V(daemon_reload) in O(allow).
requirements:
  - systemd, Git, and C(ansible-pull) with this collection, on the node
extends_documentation_fragment: [farfleet.node.options.pull, farfleet.node.converge, farfleet.node.common]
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
