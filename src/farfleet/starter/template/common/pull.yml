---
# Only for pull mode: the nodes that declare farfleet_pull run this on themselves.
- name: Converge this node
  ansible.builtin.import_playbook: farfleet.node.pull
