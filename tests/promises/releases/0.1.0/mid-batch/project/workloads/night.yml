---
version: 1
tasks:
  - name: a
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: a}
    seconds: {2g: 10}
  - name: b
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: b}
    seconds: {2g: 10}
  - name: c
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: c}
    seconds: {2g: 10}
  - name: d
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: d}
    seconds: {2g: 10}
  - name: e
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: e}
    seconds: {2g: 10}
  - name: f
    command: "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
    env: {GATE: f}
    seconds: {2g: 10}
