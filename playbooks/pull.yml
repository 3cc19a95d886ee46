---
# Runs on a node, from ansible-pull.
- name: Enter pull mode
  hosts: all
  gather_facts: false
  tasks:
    - name: Make sure that the run is for one host
      ansible.builtin.assert:
        that: ansible_play_hosts_all | length == 1
        fail_msg: Several hosts' variables would be applied to this node. Give --limit its name in the inventory.
        quiet: true

    - name: Tell the modules that nobody can drain this node
      ansible.builtin.set_fact:
        farfleet_pull_mode: true
        farfleet_reporting: true

- name: Survey the node
  ansible.builtin.import_playbook: survey.yml

- name: Converge what needs no drain
  hosts: all
  gather_facts: false
  become: true
  pre_tasks:
    - name: Stop for any fault, before any change
      ansible.builtin.fail:
        msg: "{{ farfleet_survey.msg }}"
      when: farfleet_survey.msg is defined

    - name: Decide what is left to a controller
      farfleet.node.triage:
        survey: "{{ farfleet_survey }}"
        plan_files: "{{ farfleet_pools.files | list }}"
      register: farfleet_triage

    - name: Note whether there is a batch to run
      ansible.builtin.set_fact:
        farfleet_batches: >-
          {{ [inventory_hostname] if farfleet_survey.batch and 'reconcile' not in farfleet_triage.deferred else [] }}
      delegate_to: localhost
      delegate_facts: true
  roles:
    - role: farfleet.node.converge
      farfleet_change: "{{ farfleet_triage }}"

- name: Run the batch
  ansible.builtin.import_playbook: batches.yml
