---
- name: Survey the fleet
  ansible.builtin.import_playbook: survey.yml
  vars:
    farfleet_report_follows: true

- name: Store the plans
  hosts: "{{ query('farfleet.node.rollout', 'storing') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  tasks:
    # If another run has got in between, this fails, and that ends the playbook.
    - name: Reserve hosts for new tasks, and write each plan file that is out of date # noqa: run-once[task]
      tags: &concerns ["{{ query('farfleet.node.concern_tags') }}"]
      farfleet.node.plan_pools:
        stage: store
        files: "{{ farfleet_pools.files }}"
      run_once: true

# Each task costs a process for each host, so nodes that already match are kept out of the plays that follow.
- name: Change the nodes that can stay in service
  hosts: "{{ query('farfleet.node.rollout', 'parallel') }}"
  gather_facts: false
  become: true
  vars: &change
    farfleet_change: "{{ farfleet_rollout.changes[inventory_hostname] }}"
  tasks:
    - name: Change each node
      tags: *concerns
      ansible.builtin.import_tasks: tasks/change.yml

- name: Change the other nodes, a wave at a time
  hosts: "{{ query('farfleet.node.rollout', 'rolling') }}"
  serial: "{{ query('farfleet.node.rollout', 'serial') }}"
  gather_facts: false
  become: true
  vars: *change
  tasks:
    # any_errors_fatal would cut a wave's other nodes short, and does not stop for a host that vanished.
    - name: Stop if an earlier wave has failed
      tags: *concerns
      ansible.builtin.meta: end_play
      when: lookup('farfleet.node.rollout', 'has_failed')

    - name: Change each node
      tags: *concerns
      ansible.builtin.import_tasks: tasks/change.yml

- name: Run the batches
  ansible.builtin.import_playbook: batches.yml

- name: Report
  hosts: "{{ farfleet_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Say what was done, skipped and left # noqa: run-once[task]
      tags: *concerns
      farfleet.node.rollout:
        stage: report
      run_once: true
      register: farfleet_report

# Ansible ends a playbook once all of a play's or a wave's hosts have failed, so no host is failed before this.
- name: Fail the nodes that are not as declared
  hosts: "{{ query('farfleet.node.rollout', 'failing') }}"
  gather_facts: false
  tasks:
    - name: Say why
      tags: *concerns
      farfleet.node.change:
        stage: fail
      when: inventory_hostname in farfleet_report.failures
