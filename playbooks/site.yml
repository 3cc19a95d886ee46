---
- name: Survey the fleet
  ansible.builtin.import_playbook: survey.yml

- name: Prepare the changes
  hosts: "{{ farfleet_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tags: always
  tasks:
    - name: Store the plans # noqa: run-once[task]
      farfleet.node.plan_pools:
        stage: store
        files: "{{ farfleet_pools.files }}"
      run_once: true

    # Each task costs a process for each host, so nodes that already match are kept out of the later plays.
    # A play's `hosts` and `serial` belong to no host, and read this from localhost.
    - name: Pick out the nodes that differ # noqa: run-once[task]
      ansible.builtin.set_fact:
        farfleet_rollout_order: "{{ farfleet_rollout.order }}"
      delegate_to: localhost
      delegate_facts: true
      run_once: true

- name: Converge the nodes whose change disturbs no scheduled work
  hosts: "{{ hostvars.localhost.farfleet_rollout_order.parallel | default('!all', true) }}"
  gather_facts: false
  become: true
  roles:
    - role: farfleet.node.converge
      farfleet_change: "{{ farfleet_rollout.changes[inventory_hostname] }}"

- name: Converge the other nodes, a wave at a time
  hosts: "{{ hostvars.localhost.farfleet_rollout_order.rolling | default('!all', true) }}"
  serial: "{{ hostvars.localhost.farfleet_rollout_order.serial | default(1, true) }}"
  gather_facts: false
  become: true
  pre_tasks:
    # any_errors_fatal would cut this wave's other nodes short, and does not stop for a host that vanished.
    - name: Stop after a failed wave
      ansible.builtin.fail:
        msg: Left as it was, because the change failed on {{ farfleet_failed | join(', ') }}.
      vars:
        farfleet_failed: >-
          {{ ansible_play_hosts_all[:ansible_play_hosts_all.index(ansible_play_batch[0])]
             | reject('in', ansible_play_hosts) }}
      when: farfleet_failed | length > 0
  roles:
    - role: farfleet.node.converge
      farfleet_change: "{{ farfleet_rollout.changes[inventory_hostname] }}"

- name: Run the batches
  ansible.builtin.import_playbook: batches.yml
