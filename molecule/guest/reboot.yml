---
- name: Reboot
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Reboot the guest and wait for its units
      ansible.builtin.command:
        argv: "{{ guest_control + ['reboot', guest_folder] }}"
      changed_when: true
