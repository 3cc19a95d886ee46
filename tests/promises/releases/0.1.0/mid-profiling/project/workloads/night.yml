---
version: 1
tasks:
  - name: measured
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: measured}
    memory_gb: 10
