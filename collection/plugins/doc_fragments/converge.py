"""What is true of the converging modules, which are the action group `converge`."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
attributes:
  check_mode:
    description: Shows the steps that a real run would take, and cannot change anything.
    support: full
  diff_mode:
    description: Shows the state before and after.
    support: full
  idempotent:
    description: A second run with the same options changes nothing.
    support: full
  action_group:
    description: Takes O(allow) and O(lock_timeout) from C(group/farfleet.node.converge) in C(module_defaults).
    support: full
    membership: [farfleet.node.converge]
notes:
  - If both O(allow) and O(declaration) permit disruptions, all of them are permitted.
"""
