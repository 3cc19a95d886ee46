---
# Reads only. site.yml, pull.yml, `farfleet audit` and `farfleet plan -i` all start with it.
- name: Survey the fleet
  hosts: "{{ farfleet_hosts | default('all') }}"
  gather_facts: false
  become: true
  # A pool is planned once all of its hosts have answered.
  strategy: ansible.builtin.linear
  tags: always
  tasks:
    - name: Check the variables and observe each node
      farfleet.node.survey:
        stage: observe
      register: farfleet_survey

    - name: Plan each pool once # noqa: run-once[task]
      farfleet.node.plan_pools:
        stage: plan
      run_once: true
      register: farfleet_pools

    - name: Go on, unless only the plans are wanted
      when: farfleet_survey_purpose | default('converge') != 'plan'
      # One host's fault stops the run before any host changes.
      any_errors_fatal: true
      block:
        - name: Check that nothing is in the way
          farfleet.node.survey:
            stage: approve
            news: "{{ farfleet_pools.news[inventory_hostname] | default({}) }}"
          register: farfleet_survey

        - name: Look at each cluster once, and decide which nodes change when # noqa: run-once[task]
          farfleet.node.rollout:
            plan_files: "{{ farfleet_pools.files | list }}"
          run_once: true
          register: farfleet_rollout
