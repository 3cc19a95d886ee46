---
- name: Converge the device plugin, or neither
  block:
    - name: Converge the device plugin
      farfleet.node.mlu_plugin:
        declaration: "{{ farfleet_mlu }}"
        allow: "{{ farfleet_allow | default([]) }}"
      register: farfleet_mlu_result
  always:
    - name: Match the cards to the plugin that was put back
      farfleet.node.mlu_cards:
        declaration: "{{ farfleet_mlu_result.matching_cards }}"
      when: farfleet_mlu_result.matching_cards is defined and not ansible_check_mode
