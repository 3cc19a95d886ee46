---
- name: Converge with another value in one task's environment
  ansible.builtin.import_playbook: farfleet.node.site
  vars:
    seed: second
