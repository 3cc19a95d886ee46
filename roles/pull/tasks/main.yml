---
- name: Converge the pull timer
  farfleet.node.pull:
    declaration: "{{ farfleet_pull }}"
    allow: "{{ farfleet_allow | default([]) }}"
  when: farfleet_pull | default(none) is not none
  register: farfleet_pull_result
