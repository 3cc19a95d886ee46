"""The one adapter to Ansible's inventory, variable and template machinery.

Nothing that it does runs a lookup, an inventory script or a plugin that could reach a network, or opens a vault.
"""
