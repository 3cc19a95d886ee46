---
version: 1
name: serving
tasks:
  - {name: rank, memory_gb: 10, seconds: {A30: {2g: 60, 4g: 50}}}
  - {name: embed, seconds: {1g: 55, 2g: 45, 4g: 40}}
  - {name: detect, seconds: {1g: 50, 2g: 45, 4g: 40}}
  - name: train
    seconds: {2g: 110, 4g: 60}
    command: [python, train.py]
    image: example.com/train:1
    capabilities: [compute, video]
    dir: /srv
    env: {EPOCHS: "3"}
    timeout: 600
    retries: 2
    user: nobody
    cpus: 2
