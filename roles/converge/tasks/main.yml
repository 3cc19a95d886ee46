---
- name: Change the node
  block:
    - name: Drain the node where that is needed
      farfleet.node.change:
        stage: begin
        change: "{{ farfleet_change }}"
      when: farfleet_change.is_guarded

    - name: Converge each concern that differs
      # An unreachable host would skip `always`. This way it goes on to fail its verification, and is named.
      ignore_unreachable: "{{ farfleet_change.is_guarded }}"
      block:
        # Every host loops over the same list. With a list for each, Ansible would not keep each host's order.
        - name: Go through the concerns that differ on any node
          ansible.builtin.include_tasks: concern.yml
          loop: "{{ farfleet_rollout.changing }}"
          loop_control: {loop_var: farfleet_concern, label: "{{ farfleet_concern.name }}"}

    - name: Verify the node
      farfleet.node.change:
        stage: verify
        change: "{{ farfleet_change }}"
      when: farfleet_change.is_guarded

    - name: Publish what the node now has
      ignore_unreachable: "{{ farfleet_change.is_guarded }}"
      block:
        - name: Go through the concerns that describe the node
          ansible.builtin.include_tasks: concern.yml
          loop: "{{ farfleet_rollout.describing }}"
          loop_control: {loop_var: farfleet_concern, label: "{{ farfleet_concern.name }}"}
  always:
    - name: Put the node back in service if it is fit
      farfleet.node.change:
        stage: end
        change: "{{ farfleet_change }}"
      when: farfleet_change.is_guarded
