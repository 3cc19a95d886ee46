---
farfleet_mlu:
  mode: dynamic-smlu
  plugin_version: 2.0.23
  scheduler: {name: hami, version: 2.7.0}
  # The example has no cluster. Without this key, farfleet deploys the plugin through your kubeconfig.
  render_to: "{{ inventory_dir | dirname }}/.nodes/rendered"
