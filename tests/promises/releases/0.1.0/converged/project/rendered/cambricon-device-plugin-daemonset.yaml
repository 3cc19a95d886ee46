# Written by farfleet from farfleet_mlu (format 1). It undoes edits.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cambricon-device-plugin-daemonset
  labels:
    farfleet.node/mlu-plugin: cambricon-device-plugin-daemonset
  namespace: kube-system
---
kind: ClusterRole
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: farfleet:kube-system:cambricon-device-plugin-daemonset
  labels:
    farfleet.node/mlu-plugin: cambricon-device-plugin-daemonset
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  - pods
  verbs:
  - get
  - list
  - watch
  - update
  - patch
---
kind: ClusterRoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: farfleet:kube-system:cambricon-device-plugin-daemonset
  labels:
    farfleet.node/mlu-plugin: cambricon-device-plugin-daemonset
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: farfleet:kube-system:cambricon-device-plugin-daemonset
subjects:
- kind: ServiceAccount
  name: cambricon-device-plugin-daemonset
  namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cambricon-device-plugin-daemonset
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cambricon-device-plugin
      app.kubernetes.io/instance: cambricon-device-plugin-daemonset
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cambricon-device-plugin
        app.kubernetes.io/instance: cambricon-device-plugin-daemonset
    spec:
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
        effect: NoSchedule
      hostPID: true
      hostIPC: true
      containers:
      - name: cambricon-device-plugin-ctr
        image: cambricon-device-plugin:v2.0.23
        command:
        - /usr/bin/k8s-device-plugin
        args:
        - --mode=dynamic-smlu
        - --cnmon-path=/usr/bin/cnmon
        - --min-dsmlu-unit=256
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        securityContext:
          privileged: true
        resources:
          requests:
            cpu: 30m
            memory: 64Mi
          limits:
            memory: 2Gi
        livenessProbe:
          httpGet:
            path: /healthz
            port: 30107
          initialDelaySeconds: 60
          periodSeconds: 30
        volumeMounts:
        - name: farfleet-var-lib-kubelet-device-plugins
          mountPath: /var/lib/kubelet/device-plugins
        - name: farfleet-var-lib-kubelet-pod-resources
          mountPath: /var/lib/kubelet/pod-resources
        - name: farfleet-dev
          mountPath: /dev
        - name: farfleet-host-usr-lib
          mountPath: /host/usr/lib
        - name: farfleet-host-usr-lib64
          mountPath: /host/usr/lib64
        - name: farfleet-host-proc
          mountPath: /host/proc
        - name: farfleet-etc-cambricon
          mountPath: /etc/cambricon
      volumes:
      - name: farfleet-var-lib-kubelet-device-plugins
        hostPath:
          path: /var/lib/kubelet/device-plugins
          type: DirectoryOrCreate
      - name: farfleet-var-lib-kubelet-pod-resources
        hostPath:
          path: /var/lib/kubelet/pod-resources
          type: DirectoryOrCreate
      - name: farfleet-dev
        hostPath:
          path: /dev
          type: DirectoryOrCreate
      - name: farfleet-host-usr-lib
        hostPath:
          path: /usr/lib
          type: DirectoryOrCreate
      - name: farfleet-host-usr-lib64
        hostPath:
          path: /usr/lib64
          type: DirectoryOrCreate
      - name: farfleet-host-proc
        hostPath:
          path: /proc
          type: DirectoryOrCreate
      - name: farfleet-etc-cambricon
        hostPath:
          path: /etc/cambricon
          type: DirectoryOrCreate
      serviceAccountName: cambricon-device-plugin-daemonset
      nodeSelector:
        farfleet.node/mlu.mode: dynamic-smlu
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: farfleet.node/mlu.pool
                operator: In
                values:
                - default
            - matchExpressions:
              - key: farfleet.node/mlu.pool
                operator: DoesNotExist
