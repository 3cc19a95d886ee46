---
ansible_python_interpreter: /opt/node/bin/python
