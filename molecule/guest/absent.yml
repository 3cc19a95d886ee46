---
- name: Declare everything absent
  hosts: guest
  gather_facts: false
  tasks:
    - name: Replace the declarations
      ansible.builtin.set_fact:
        farfleet_mig: {state: absent, pause_services: [monitor]}
        farfleet_runtime: {state: absent}
        farfleet_cpusets: {state: absent}

- name: Converge
  ansible.builtin.import_playbook: ../../site.yml
