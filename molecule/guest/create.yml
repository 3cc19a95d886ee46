---
- name: Create
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Boot a guest
      ansible.builtin.command:
        argv: "{{ guest_control + ['start', guest_folder] }}"
      changed_when: true
      when: not given_guest
