---
- name: Change the node
  vars:
    farfleet_change: "{{ farfleet_rollout.nodes[inventory_hostname] }}"
  block:
    - name: Drain the node where that is needed
      farfleet.node.change:
        stage: begin
        survey: "{{ farfleet_survey }}"
        plan: "{{ farfleet_change }}"
        finishing: "{{ farfleet_rollout.finishing }}"
      when: farfleet_change.guarded

    - name: Converge each concern that differs
      ansible.builtin.include_tasks: concerns.yml
      vars:
        farfleet_concerns: "{{ farfleet_change.converge }}"
      when: farfleet_concerns | length > 0

    - name: Verify the node
      farfleet.node.change:
        stage: verify
        survey: "{{ farfleet_survey }}"
        plan: "{{ farfleet_change }}"
      when: farfleet_change.guarded

    - name: Publish what the node now has
      ansible.builtin.include_tasks: concerns.yml
      vars:
        farfleet_concerns: "{{ farfleet_change.publish }}"
      when: farfleet_concerns | length > 0
  always:
    - name: Put the node back in service if it is fit
      farfleet.node.change:
        stage: end
        survey: "{{ farfleet_survey }}"
        plan: "{{ farfleet_change }}"
      when: farfleet_change.guarded
