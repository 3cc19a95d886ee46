---
- name: Converge the fleet
  ansible.builtin.import_playbook: farfleet.node.site
