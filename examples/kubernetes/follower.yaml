# Keeps the vectors of the index or alias `articles` up to date.
apiVersion: apps/v1
kind: Deployment
metadata: {name: splade-follower}
spec:
  # A second one would be safe, but would encode everything twice.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: splade-follower}
  template:
    metadata:
      labels: {app: splade-follower}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: follower
          image: splade-os # build it from the Dockerfile
          args: [backfill, articles, --follow, --metrics-port, "9464", --metrics-host, 0.0.0.0, --log-json]
          # SPLADE_OS_URL, and credentials such as SPLADE_OS_USER and SPLADE_OS_PASSWORD.
          envFrom: [{secretRef: {name: splade-os}}]
          ports: [{name: http, containerPort: 9464}]
          # Ten minutes, as the first document may have to wait for the model's download.
          livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 30, failureThreshold: 20}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: scratch, mountPath: /cache, subPath: cache}
            - {name: scratch, mountPath: /data, subPath: data}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes: [{name: scratch, emptyDir: {}}]
