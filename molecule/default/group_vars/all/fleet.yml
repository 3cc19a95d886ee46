---
simulated_node: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/nodes/{{ inventory_hostname }}"
ansible_python_interpreter: "{{ simulated_node }}/bin/python"
ansible_become: false

farfleet_reconcile:
  workload: "{{ lookup('ansible.builtin.env', 'MOLECULE_PROJECT_DIRECTORY') }}/examples/fleet/workloads/nightly.yml"
  pool: batch_nodes
  effort: 0.1
