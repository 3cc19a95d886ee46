---
namespace: farfleet
name: node
version: 0.1.0
readme: README.md
authors:
  - The farfleet maintainers
description: Converge accelerator nodes to a desired state kept in Git, with MIG layouts planned from a task manifest.
license:
  - GPL-3.0-or-later
tags: [infrastructure, linux, nvidia, gpu, mig, kubernetes]
build_ignore:
  - "*__pycache__*"
  # Galaxy would warn of each exception to the sanity tests.
  - tests/sanity
