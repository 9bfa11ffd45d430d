# Turns text into queries for `articles`. It has no authentication, so only pods with the label below may reach it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: splade-service}
spec:
  replicas: 2
  selector:
    matchLabels: {app: splade-service}
  template:
    metadata:
      labels: {app: splade-service}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: service
          image: splade-os # build it from the Dockerfile
          args: [serve, articles, --host, 0.0.0.0, --workers, "2", --log-json]
          # SPLADE_OS_URL, and credentials such as SPLADE_OS_USER and SPLADE_OS_PASSWORD.
          envFrom: [{secretRef: {name: splade-os}}]
          ports: [{name: http, containerPort: 8000}]
          startupProbe: {httpGet: {path: /metrics, port: http}, periodSeconds: 5, failureThreshold: 120}
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          # Not /health: a restart cannot mend the cluster.
          livenessProbe: {httpGet: {path: /metrics, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: scratch, mountPath: /cache, subPath: cache}
            - {name: scratch, mountPath: /data, subPath: data}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes: [{name: scratch, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: splade-service}
spec:
  selector: {app: splade-service}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: splade-service}
spec:
  podSelector:
    matchLabels: {app: splade-service}
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {splade-client: "true"}
