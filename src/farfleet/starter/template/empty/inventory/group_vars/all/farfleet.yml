# yaml-language-server: $schema=../../../.schemas/variables.json
---
# A run skips a node that is sick, or whose jobs are in the way, and changes the others. With `stop`, it changes none.
farfleet_on_fault: skip
