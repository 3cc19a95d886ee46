"""What is true of every module, unless its page or a fragment listed before this one says otherwise."""


class ModuleDocFragment:
    # !UNKNOWN is how Ansible marks an author with no GitHub account.
    DOCUMENTATION = r"""
attributes:
  async:
    description: A task with C(async) fails before it does anything.
    support: none
  action_group:
    description: Takes the C(module_defaults) of these groups.
    support: none
    membership: []
author:
  - The farfleet maintainers (!UNKNOWN)
"""
