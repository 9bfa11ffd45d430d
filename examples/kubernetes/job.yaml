# A backfill of `articles` in four parts. A part that fails is run again, and encodes only what is left.
apiVersion: batch/v1
kind: Job
metadata: {name: splade-backfill}
spec:
  completionMode: Indexed
  # As many as in --slice.
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 3
  template:
    metadata:
      labels: {app: splade-backfill}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: backfill
          image: splade-os # build it from the Dockerfile
          args: [backfill, articles, --slice, $(PART)/4, --metrics-port, "9464", --metrics-host, 0.0.0.0, --log-json]
          # SPLADE_OS_URL, and credentials such as SPLADE_OS_USER and SPLADE_OS_PASSWORD.
          envFrom: [{secretRef: {name: splade-os}}]
          ports: [{name: http, containerPort: 9464}]
          env:
            - name: PART
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
          resources:
            requests: {cpu: "4", memory: 2Gi}
            limits: {cpu: "4", memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: scratch, mountPath: /cache, subPath: cache}
            - {name: scratch, mountPath: /data, subPath: data}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes: [{name: scratch, emptyDir: {}}]
