"""What survey.yml is run for. The playbook or command that imports it says so in `farfleet_purpose`."""

from enum import StrEnum


class Purpose(StrEnum):
    # Any fault or refusal stops the run.
    CONVERGE = "converge"
    # A fault stops the run, and what is refused is left to a controller.
    PULL = "pull"
    # Faults and refusals are findings.
    AUDIT = "audit"
    # Only the pools' plans are wanted.
    PLAN = "plan"
