---
- name: Destroy
  hosts: all
  gather_facts: false
  tasks:
    - name: Remove the simulated node
      ansible.builtin.file:
        path: "{{ simulated_node }}"
        state: absent
      vars:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
