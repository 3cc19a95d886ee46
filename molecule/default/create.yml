---
- name: Create
  hosts: all
  gather_facts: false
  tasks:
    - name: Make the simulated node
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -c
          - import sys, farfleet.simulator as s; s.SimulatedNode.create(sys.argv[1], gpus=sys.argv[2].split())
          - "{{ simulated_node }}"
          - "{{ simulated_gpus | join(' ') }}"
        creates: "{{ simulated_node }}"
      vars:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
