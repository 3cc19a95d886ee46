---
- name: Run the role of {{ farfleet_concern.name }}
  ansible.builtin.include_role:
    name: farfleet.node.{{ farfleet_concern.role }}
    rolespec_validate: false
  when: farfleet_concern.name in farfleet_change.concerns
