---
# What the nodes that have farfleet_pull run on themselves.
- name: Converge this node
  ansible.builtin.import_playbook: farfleet.node.pull
