---
version: 1
tasks:
  - name: a
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: a}
    seconds: {4g: 10}
    cpus: 1
  - name: b
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: b}
    seconds: {4g: 10}
    retries: 1
