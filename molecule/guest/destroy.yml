---
- name: Destroy
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Stop the guest
      ansible.builtin.command:
        argv: "{{ guest_control + ['stop', guest_folder] }}"
      changed_when: true
      when: not given_guest
