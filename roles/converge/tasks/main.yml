---
- name: Change the node
  block:
    - name: Drain the node where that is needed
      farfleet.node.change:
        stage: begin
        survey: "{{ farfleet_survey }}"
        plan: "{{ farfleet_change }}"
        finishing: "{{ farfleet_rollout.finishing }}"
      when: farfleet_change.guarded

    # A task for each, because a loop over roles does not keep each host's order.
    - name: Converge each concern that differs
      # An unreachable host would skip `always`. This way it goes on to fail its verification, and is named.
      ignore_unreachable: "{{ farfleet_change.guarded }}"
      vars:
        farfleet_drains: "{{ farfleet_change.drain }}"
        farfleet_share: "{{ farfleet_survey.share | default(none) }}"
      block:
        - name: CPU partitions
          ansible.builtin.include_role: {name: farfleet.node.cpuset, rolespec_validate: false}
          when: "'cpusets' in farfleet_change.converge"
        - name: MIG layouts
          ansible.builtin.include_role: {name: farfleet.node.mig, rolespec_validate: false}
          when: "'mig' in farfleet_change.converge"
        - name: Container runtime
          ansible.builtin.include_role: {name: farfleet.node.container_runtime, rolespec_validate: false}
          when: "'runtime' in farfleet_change.converge"
        - name: Workload
          ansible.builtin.include_role: {name: farfleet.node.reconcile, rolespec_validate: false}
          when: "'reconcile' in farfleet_change.converge"
        - name: MLUs
          ansible.builtin.include_role: {name: farfleet.node.mlu, rolespec_validate: false}
          when: "'mlu' in farfleet_change.converge"
        - name: Pull timer
          ansible.builtin.include_role: {name: farfleet.node.pull, rolespec_validate: false}
          when: "'pull' in farfleet_change.converge"

    - name: Verify the node
      farfleet.node.change:
        stage: verify
        survey: "{{ farfleet_survey }}"
        plan: "{{ farfleet_change }}"
      when: farfleet_change.guarded

    - name: Publish what the node now has
      ignore_unreachable: "{{ farfleet_change.guarded }}"
      block:
        - name: Scheduler configuration
          ansible.builtin.include_role: {name: farfleet.node.scheduler_config, rolespec_validate: false}
          when: "'scheduler_config' in farfleet_change.converge"
        - name: Labels
          ansible.builtin.include_role: {name: farfleet.node.node_labels, rolespec_validate: false}
          when: "'labels' in farfleet_change.converge"
  always:
    - name: Put the node back in service if it is fit
      farfleet.node.change:
        stage: end
        survey: "{{ farfleet_survey }}"
        plan: "{{ farfleet_change }}"
      when: farfleet_change.guarded
