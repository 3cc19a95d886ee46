---
- name: Run the concerns' roles
  # An unreachable host would skip `always`. This way it goes on to fail its verification, and is named.
  ignore_unreachable: "{{ farfleet_change.guarded }}"
  vars:
    farfleet_share: "{{ farfleet_survey.share | default(none) }}"
    farfleet_roles:
      cpusets: cpuset
      mig: mig
      runtime: container_runtime
      reconcile: reconcile
      mlu: mlu
      scheduler_config: scheduler_config
      labels: node_labels
  block:
    - name: Run a concern's role
      ansible.builtin.include_role:
        name: farfleet.node.{{ farfleet_roles[farfleet_concern] }}
      loop: "{{ farfleet_concerns }}"
      loop_control:
        loop_var: farfleet_concern
