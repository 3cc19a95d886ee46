"""Hands a plan's work to a scheduler: objects for Kubernetes, or a script for Slurm."""
