---
# site.yml over ssh, on a QEMU guest with real systemd, cgroup v2 and Docker. Only NVML and NVIDIA's programs are
# stood in. FARFLEET_GUEST names the folder of a guest that is already running; otherwise the scenario boots one.
driver:
  name: default
  options:
    managed: false
    ansible_connection_options:
      ansible_connection: ssh
platforms:
  - name: guest
provisioner:
  name: ansible
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/src
    PYTHONPATH: ${MOLECULE_PROJECT_DIRECTORY}
  # Without one named here, molecule skips those of the sequence.
  playbooks:
    side_effect: reboot.yml
  inventory:
    links:
      group_vars: group_vars
      host_vars: host_vars
verifier:
  name: testinfra
  options:
    import-mode: importlib
prerun: false
scenario:
  test_sequence:
    - create
    - prepare
    - converge
    - verify tests/converged tests/changed
    - idempotence
    - side_effect daemon_reload.yml
    - verify tests/converged tests/reloaded
    - side_effect reboot.yml
    - verify tests/converged tests/rebooted
    - idempotence
    - side_effect absent.yml
    - verify tests/absent
    - destroy
