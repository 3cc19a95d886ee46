---
# site.yml runs this once every node is back in service.
- name: Run the batches
  hosts: "{{ query('farfleet.node.rollout', 'batches') }}"
  gather_facts: false
  become: true
  # Every host starts before any waits, however few the forks.
  strategy: ansible.builtin.linear
  tasks:
    - name: Run each batch
      tags: ["{{ query('farfleet.node.concern_tags') }}"]
      block:
        - name: Start or resume each batch
          farfleet.node.batch:
            action: start

        - name: Profile new tasks, and then plan their pool
          farfleet.node.reconcile:
            declaration: "{{ farfleet_reconcile | combine({'allow': farfleet_survey.batch.allow}) }}"
          when: farfleet_survey.batch.profile

        - name: Wait for the tasks
          farfleet.node.batch:
            action: wait
            name: "{{ farfleet_survey.batch.name }}"
            tasks: "{{ farfleet_survey.batch.tasks }}"
          when: farfleet_survey.batch.wait
          register: farfleet_batch_result
      rescue:
        - name: Note the failure for the report
          farfleet.node.change:
            stage: note_batch
