---
# The hosts are simulated nodes, made in .nodes/ on first use. A real inventory has no such file.
simulated_node: "{{ inventory_dir | dirname }}/.nodes/{{ inventory_hostname }}"
ansible_python_interpreter: >-
  {{ simulated_node ~ '/bin/python' if (simulated_node ~ '/bin/python') is file
     else lookup('ansible.builtin.pipe',
                 ansible_playbook_python | quote ~ ' -m farfleet.demo.hardware ' ~ simulated_node | quote) }}
ansible_connection: local
ansible_become: false
ansible_pipelining: true
