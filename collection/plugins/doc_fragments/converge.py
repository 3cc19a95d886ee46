"""Documentation shared by the converging modules."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  declaration:
    description:
      - All of this module's options as one mapping, such as its inventory variable.
      - Options given beside it take precedence; opt-ins in O(allow) add up.
    type: dict
  allow:
    description:
      - Disruptions that may happen. A run that needs another fails before any change, in check mode too.
    type: list
    elements: str
    choices: [drain, restart, daemon_reload, gpu_reset, reboot, takeover]
    default: []
  lock_timeout:
    description: Seconds to wait for another farfleet run on the node to finish.
    type: float
    default: 30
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
author:
  - The farfleet maintainers
"""
