"""Asks an inventory's hosts, by running Ansible with the user's own configuration, connections and vault settings."""
