#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: batch
short_description: Follow, resume, cancel or retry a node's batches
description:
  - A batch is the tasks of one workload that M(farfleet.node.reconcile) runs on a node, with C(mode=run).
  - A node that has no such batch or task is left as it is, so the module can be run on a whole pool.
  - After a C(farfleet run) has ended, retry its tasks with C(farfleet retry) on the node. This module cannot.
attributes:
  check_mode:
    description: Tells whether anything would be started, cancelled or retried, and does not wait.
    support: full
  diff_mode:
    description: There is no diff.
    support: none
  idempotent:
    description: Except for V(retry), which each time runs the failed tasks again, and with O(again) all tasks.
    support: partial
extends_documentation_fragment: [farfleet.node.options.batch, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Wait for the nightly batch
  farfleet.node.batch:
    name: nightly
    action: wait

- name: Give up on one task
  farfleet.node.batch:
    action: cancel
    tasks: [finetune]

- name: Try a sweep's failed tasks again
  farfleet.node.batch:
    action: retry
    tasks: ["train-*"]

- name: Run the whole workload again
  farfleet.node.batch:
    name: nightly
    action: retry
    again: true
"""

RETURN = r"""
affected:
  description: The tasks that were cancelled or queued again.
  returned: success
  type: list
  elements: str
batches:
  description: The node's batches. Times are seconds since work on the latest plan began.
  returned: success
  type: list
  elements: dict
  contains:
    workload: {description: The workload's name., type: str}
    state:
      description:
        - C(running) or C(finished). C(stalled) if tasks are left but no runner is alive.
        - C(damaged) if the batch's files on the node cannot be read.
      type: str
    profiling: {description: "Whether its tasks are trial runs, which may fail without harm.", type: bool}
    counts: {description: "How many tasks are C(queued), C(running), C(done), C(failed) and C(cancelled).", type: dict}
    planned_seconds: {description: When this node's last task ends in the plan., type: float}
    guessed: {description: Whether the plan rests on guessed times., type: bool}
    actual_seconds: {description: "When the last task really ended, or the time so far.", type: float}
    expected_seconds: {description: "When the last task should end. Null if unknown or already over.", type: float}
    problems:
      description: Faults of the batch itself, such as an instance that could not be destroyed or a runner that stopped.
      type: list
      elements: str
    tasks:
      description: The tasks, as M(farfleet.node.reconcile) returns them with C(mode=run).
      type: list
      elements: dict
    planned: {description: "With O(charts), the node's GPUs as they are in a plan's JSON.", type: list, elements: dict}
    actual: {description: "With O(charts), what happened, in the same form.", type: list, elements: dict}
"""
