---
- name: Publish the labels
  farfleet.node.node_labels:
    declaration: "{{ farfleet_labels }}"
    allow: "{{ farfleet_allow | default([]) }}"
  when: farfleet_labels | default(none) is not none
  register: farfleet_labels_result
