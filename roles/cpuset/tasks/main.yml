---
- name: Converge the CPU partitions
  farfleet.node.cpuset:
    declaration: "{{ farfleet_cpusets }}"
    allow: "{{ farfleet_allow | default([]) }}"
  when: farfleet_cpusets | default(none) is not none
  register: farfleet_cpuset_result
