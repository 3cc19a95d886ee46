---
# Add your nodes here. Give each kind of node a group of its own, with its variables in group_vars/.
gpu_nodes:
  hosts:
    # gpu-01.example.com:
    # gpu-02.example.com:
