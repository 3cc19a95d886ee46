---
- name: Prepare a node that is in use
  hosts: guest
  gather_facts: false
  tasks:
    - name: Start its services and a job
      ansible.builtin.script:
        cmd: prepare.sh {{ lookup('ansible.builtin.file', 'grant_devices.py') | b64encode }}
      changed_when: true
