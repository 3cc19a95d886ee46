"""Reads inventories and variables as Ansible would, but runs no lookup, script or plugin, and opens no vault."""
