---
# The throughputs and times are made up for the demo.
version: 1
name: demo
services:
  - {name: chat, replicas: 2, memory_gb: 35}
  - {name: embed, replicas: 6, size: 1g}
  - {name: rank, rate: 750, throughput: {1g: 180, 2g: 390}, one_size: true}
tasks:
  - {name: finetune, seconds: {3g: 95m, 4g: 75m, 7g: 48m}}
  - {name: index, seconds: {1g: 2h, 2g: 65m, 3g: 45m, 7g: 25m}}
  - {name: score, seconds: {1g: 45m, 2g: 40m, 7g: 35m}}
  - {name: audio, seconds: {1g: 40m, 2g: 35m, 7g: 30m}}
