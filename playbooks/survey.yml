---
# Changes no node. site.yml, pull.yml, `farfleet audit` and `farfleet plan -i` all start with it.
- name: Survey the fleet
  hosts: "{{ farfleet_hosts | default('all') }}"
  gather_facts: false
  become: true
  # A pool is planned once all of its hosts have answered.
  strategy: ansible.builtin.linear
  tasks:
    - name: Check the variables and read each node
      tags: &concerns ["{{ query('farfleet.node.concern_tags') }}"]
      farfleet.node.survey:
        stage: observe
      register: farfleet_survey

    - name: Plan each pool once # noqa: run-once[task]
      tags: *concerns
      farfleet.node.plan_pools:
        stage: plan
      run_once: true
      register: farfleet_pools

    - name: Go on, unless only the plans or the times are wanted
      tags: *concerns
      when: farfleet_survey_purpose | default('converge') not in ['plan', 'times']
      any_errors_fatal: true
      block:
        - name: Add each node's share of its pool
          farfleet.node.survey:
            stage: complete
            news: "{{ farfleet_pools.news[inventory_hostname] | default({}) }}"
          register: farfleet_survey

        - name: Decide which nodes change when # noqa: run-once[task]
          farfleet.node.rollout:
            stage: decide
          run_once: true
          register: farfleet_rollout
