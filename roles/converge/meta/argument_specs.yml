---
argument_specs:
  main:
    short_description: Converge what the survey found to differ (private)
    description: Part of the playbook farfleet.node.site.
    options:
      farfleet_survey:
        description: This host's result from the survey play.
        type: dict
        required: true
      farfleet_rollout:
        description: The survey play's decision on which hosts change when.
        type: dict
        required: true
