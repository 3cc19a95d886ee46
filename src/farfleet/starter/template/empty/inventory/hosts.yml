---
# Add your nodes to these groups, or to groups of your own. Their variables are in group_vars/.
inference_nodes:
  hosts:
    # gpu-01.example.com:
batch_nodes:
  hosts:
    # gpu-02.example.com:
