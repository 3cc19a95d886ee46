---
# A node that is sick or busy is skipped. With `stop`, the default, no node would change.
farfleet_on_fault: skip
