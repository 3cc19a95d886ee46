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
      farfleet.node.store_plans:
        files: "{{ farfleet_pools.files }}"
      run_once: true

    # Each task costs a process for each host, so nodes that already match are kept out of the later plays.
    - name: Pick out the nodes that differ # noqa: run-once[task]
      ansible.builtin.add_host:
        name: "{{ item }}"
        groups: farfleet_differing
      loop: "{{ ansible_play_hosts }}"
      when: hostvars[item].farfleet_survey.differs | length > 0
      changed_when: false
      run_once: true

- name: Converge the nodes that differ
  hosts: "{{ 'farfleet_differing' if 'farfleet_differing' in groups else '!all' }}"
  gather_facts: false
  become: true
  roles:
    - farfleet.node.converge
