---
given_guest: "{{ lookup('ansible.builtin.env', 'FARFLEET_GUEST') }}"
guest_folder: "{{ given_guest or lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') ~ '/guest' }}"
guest_control: ["{{ ansible_playbook_python }}", -m, tests.support.guest]

ansible_user: root
ansible_ssh_args: -F {{ (guest_folder ~ '/ssh_config') | quote }}
ansible_pipelining: true
ansible_timeout: 60

farfleet_mig:
  pause_services: [monitor]
  gpus:
    - devices: [0]
      placements: [2g.20gb@0, 1g.10gb@2, 3g.40gb@4]
    - devices: [1]
      profiles: {1g.5gb: 7}

farfleet_runtime:
  engine: docker
  default: true
  cdi: true

farfleet_cpusets:
  partitions:
    - {name: inference, cpus: "6-7", isolation: exclusive}
    - {name: training, cores: 1, isolation: isolated}
