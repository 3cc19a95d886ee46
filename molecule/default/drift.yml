---
- name: Change the cards behind farfleet's back
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start a job, re-slice a card and turn MIG off on another
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/drift.py", "{{ molecule_nodes }}"]
      changed_when: true
      vars:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
        molecule_nodes: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/nodes"
