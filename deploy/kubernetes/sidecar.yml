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
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "19464"}
    spec:
      terminationGracePeriodSeconds: 45 # The application stops first; the relay then needs up to 10 s.
      containers:
        - name: shop
          image: registry.example/shop:1.0
      initContainers:
        - name: outbox-relay
          image: registry.example/outbox-relay:0.3.0
          restartPolicy: Always # This makes it a sidecar.
          args: [run, --on-fatal, wait, --log-format, json]
          env:
            # The pod's containers share their ports, and OpenTelemetry's exporter takes the image's 9464. A relay that
            # cannot listen fails its probe and is restarted, so the application must leave this port free.
            - {name: OUTBOX_RELAY_LISTEN, value: ":19464"}
          envFrom:
            - secretRef: {name: outbox-relay, optional: true} # Or a missing Secret would keep the pod from starting.
          ports:
            - {name: relay-metrics, containerPort: 19464}
          livenessProbe:
            httpGet: {path: /healthz, port: 19464}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "1", memory: 512Mi} # Keep it at least 8 times the largest row, which is read whole.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
