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
      farfleet_change:
        description: What the survey play decided for this host.
        type: dict
        required: true
