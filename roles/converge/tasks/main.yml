---
- name: Converge each concern that differs
  ansible.builtin.include_role:
    name: farfleet.node.{{ farfleet_roles[farfleet_concern] }}
  loop: "{{ farfleet_survey.differs }}"
  loop_control:
    loop_var: farfleet_concern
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
