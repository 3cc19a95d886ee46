---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
    - name: "0:0"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
            - path: /dev/nvidia-caps/nvidia-cap156
            - path: /dev/nvidia-caps/nvidia-cap157
    - name: MIG-0d6d5934-60bc-481c-36b5-ca5a65e27329
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
            - path: /dev/nvidia-caps/nvidia-cap156
            - path: /dev/nvidia-caps/nvidia-cap157
    - name: "0:1"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
            - path: /dev/nvidia-caps/nvidia-cap165
            - path: /dev/nvidia-caps/nvidia-cap166
    - name: MIG-2face6f2-b080-2a40-4d56-33a41f0738fb
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
            - path: /dev/nvidia-caps/nvidia-cap165
            - path: /dev/nvidia-caps/nvidia-cap166
    - name: "0:2"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
            - path: /dev/nvidia-caps/nvidia-cap174
            - path: /dev/nvidia-caps/nvidia-cap175
    - name: MIG-530ca207-f6c6-6f1d-0739-378ed6e1e192
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
            - path: /dev/nvidia-caps/nvidia-cap174
            - path: /dev/nvidia-caps/nvidia-cap175
    - name: "1:0"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia-caps/nvidia-cap12
            - path: /dev/nvidia-caps/nvidia-cap13
    - name: MIG-31d5653b-b218-5d9a-00c3-02dea2d23635
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia-caps/nvidia-cap12
            - path: /dev/nvidia-caps/nvidia-cap13
    - name: "1:1"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia-caps/nvidia-cap48
            - path: /dev/nvidia-caps/nvidia-cap49
    - name: MIG-212982d8-b585-82da-ce94-de7a6bf2ad66
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia-caps/nvidia-cap48
            - path: /dev/nvidia-caps/nvidia-cap49
    - name: "1:2"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia-caps/nvidia-cap57
            - path: /dev/nvidia-caps/nvidia-cap58
    - name: MIG-164da7b7-abc7-8c60-bd4a-8357769de062
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia-caps/nvidia-cap57
            - path: /dev/nvidia-caps/nvidia-cap58
    - name: all
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia-caps/nvidia-cap12
            - path: /dev/nvidia-caps/nvidia-cap13
            - path: /dev/nvidia-caps/nvidia-cap156
            - path: /dev/nvidia-caps/nvidia-cap157
            - path: /dev/nvidia-caps/nvidia-cap165
            - path: /dev/nvidia-caps/nvidia-cap166
            - path: /dev/nvidia-caps/nvidia-cap174
            - path: /dev/nvidia-caps/nvidia-cap175
            - path: /dev/nvidia-caps/nvidia-cap48
            - path: /dev/nvidia-caps/nvidia-cap49
            - path: /dev/nvidia-caps/nvidia-cap57
            - path: /dev/nvidia-caps/nvidia-cap58
            - path: /dev/nvidia0
            - path: /dev/nvidia1
containerEdits:
    deviceNodes:
        - path: /dev/nvidiactl
    hooks:
        - hookName: createContainer
          path: /usr/bin/nvidia-cdi-hook
          args:
            - nvidia-cdi-hook
            - enable-cuda-compat
            - --host-driver-version=580.178.04
