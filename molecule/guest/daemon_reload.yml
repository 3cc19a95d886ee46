---
- name: Reload systemd
  hosts: guest
  gather_facts: false
  tasks:
    - name: Reload its units
      ansible.builtin.raw: systemctl daemon-reload
      changed_when: true
