apiVersion: v1
kind: Namespace
metadata:
  name: shipq
  # The stricter levels forbid hostPath volumes.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: shipq, namespace: shipq}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shipq}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  # Only for `include_env`, `exclude_env` or `env`, on pods whose variables come from these.
  # - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: shipq}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shipq}
subjects:
  - {kind: ServiceAccount, name: shipq, namespace: shipq}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: shipq, namespace: shipq}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shipq}
  # No surge: a node's data folder has one daemon at a time.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shipq}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9477"}
    spec:
      serviceAccountName: shipq
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 15
      tolerations: [{operator: Exists}]
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: shipq
          image: shipq
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports: [{name: metrics, containerPort: 9477}]
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 10
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            # The pods' logs belong to root.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # Not a subPath, which would never see a changed ConfigMap.
            - {name: config, mountPath: /etc/shipq, readOnly: true}
            - {name: data, mountPath: /var/lib/shipq}
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - {name: config, configMap: {name: shipq}}
        - {name: data, hostPath: {path: /var/lib/shipq-kubernetes, type: DirectoryOrCreate}}
        - {name: pods, hostPath: {path: /var/log/pods}}
