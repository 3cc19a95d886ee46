---
# Each host is a simulated node in .nodes/. A real inventory has no such file.
ansible_python_interpreter: "{{ inventory_dir | dirname }}/.nodes/{{ inventory_hostname }}/bin/python"
ansible_connection: local
ansible_become: false
