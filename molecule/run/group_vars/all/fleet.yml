---
folder: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}"
simulated_node: "{{ folder }}/nodes/{{ inventory_hostname }}"
simulated_gpus: ["{{ {'h100': 'H100-80GB', 'a100': 'A100-40GB', 'a30': 'A30'}[inventory_hostname[4:]] }}"]
ansible_python_interpreter: "{{ simulated_node }}/bin/python"
ansible_become: false

note: [sh, -c, 'sleep 1; echo "$0 $SEED $CUDA_VISIBLE_DEVICES" >> "$1/nodes/trace"']
farfleet_reconcile:
  mode: run
  pool: runners
  effort: 0.1
  workload:
    version: 1
    name: nightly
    tasks:
      - {name: gpu-h100, seconds: {H100-80GB: {7g: 10}}, command: "{{ note + ['gpu-h100', folder] }}"}
      - {name: gpu-a100, seconds: {A100-40GB: {7g: 10}}, command: "{{ note + ['gpu-a100', folder] }}"}
      - {name: gpu-a30, seconds: {A30: {4g: 10}}, command: "{{ note + ['gpu-a30', folder] }}"}
      - {name: half, seconds: {2g: 10, 3g: 8}, command: "{{ note + ['half', folder] }}"}
      - {name: small, seconds: {1g: 10}, command: "{{ note + ['small', folder] }}"}
      - name: seeded
        seconds: {1g: 10, 2g: 6}
        command: "{{ note + ['seeded', folder] }}"
        env: {SEED: "{{ seed | default('first') }}"}
