---
argument_specs:
  main:
    short_description: Converge what the survey found to differ (private)
    description: Part of the playbook farfleet.node.site.
    options:
      farfleet_change:
        description: What the survey play decided for this host.
        type: dict
        required: true
