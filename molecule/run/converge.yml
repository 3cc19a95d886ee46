---
- name: Run the batch
  ansible.builtin.import_playbook: farfleet.node.site
