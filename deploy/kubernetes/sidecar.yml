# The relay in the application's pods. One holds the slot and the others stand by. Needs Kubernetes 1.29 or later.
# A pod is in service only while all its containers are ready, so the relay has no readiness or startup probe, does not
# exit on a fatal error, and leaves `init` to be run elsewhere. The alert rules tell when it is in trouble.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 45 # The application stops first; the relay then needs up to 12 s.
      containers:
        - name: shop
          image: registry.example/shop:1.0
      initContainers:
        - name: outbox-relay
          image: registry.example/outbox-relay:0.1.0
          restartPolicy: Always # This makes it a sidecar.
          args: [run, --on-fatal, wait, --on-invalid, park, --log-format, json]
          envFrom:
            - secretRef: {name: outbox-relay, optional: true} # Or a missing Secret would keep the pod from starting.
          ports:
            - {name: relay-metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: 9464}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "1", memory: 512Mi} # Keep it several times the largest row, which is read whole.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
