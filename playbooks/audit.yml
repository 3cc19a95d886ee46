---
# Reads only. `farfleet audit` runs it, and makes the report from its results.
- name: Survey the fleet
  ansible.builtin.import_playbook: survey.yml
  vars:
    farfleet_reporting: true

- name: Look at each cluster once
  hosts: "{{ farfleet_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Observe the MLU device plugins # noqa: run-once[task]
      farfleet.node.mlu_pools:
      run_once: true

    - name: Compare the nodes with their clusters # noqa: run-once[task]
      farfleet.node.cluster_drift:
      run_once: true
