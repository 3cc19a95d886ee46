---
# Reads only. site.yml, `farfleet audit` and `farfleet plan -i` all start with it.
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
      register: farfleet_observed

    - name: Plan each pool once # noqa: run-once[task]
      farfleet.node.plan_pools:
        return_plans: "{{ farfleet_return_plans | default(false) }}"
      run_once: true
      register: farfleet_pools

    - name: Check that nothing is in the way
      farfleet.node.approve:
        survey: "{{ farfleet_observed }}"
        share: "{{ farfleet_pools.shares[inventory_hostname] | default(omit) }}"
        profiling: "{{ farfleet_pools.profiling[inventory_hostname] | default(omit) }}"
        pool_error: "{{ farfleet_pools.errors[inventory_hostname] | default(omit) }}"
      register: farfleet_survey
      # Only the plan is wanted, and a host with a new share would be visited again.
      when: not farfleet_return_plans | default(false)
      # One host's fault stops the run before any host changes.
      any_errors_fatal: true
      # The audit and pull mode read the faults from the result. Not `ignore_errors`: any template there, true or
      # false, switches any_errors_fatal off.
      failed_when: farfleet_survey is failed and not farfleet_reporting | default(false)

    - name: Look at each cluster once # noqa: run-once[task]
      # A plan for a pool needs no cluster, a node that pulls has none, and the audit looks for itself.
      when: not (farfleet_return_plans | default(false) or farfleet_reporting | default(false))
      run_once: true
      any_errors_fatal: true
      block:
        - name: Observe the MLU device plugins
          farfleet.node.mlu_pools:
          register: farfleet_mlu_pools

        - name: Decide which nodes change when
          farfleet.node.rollout:
            mlu_plugins: "{{ farfleet_mlu_pools.hosts }}"
          register: farfleet_rollout
