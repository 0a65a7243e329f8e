# The logins for sidecar.yml. docs/deployment.md lists the rights they need.
apiVersion: v1
kind: Secret
metadata:
  name: outbox-relay
stringData:
  OUTBOX_RELAY_POSTGRES: postgresql://relay:CHANGE-ME@postgres/shop
  OUTBOX_RELAY_AMQP: amqp://relay:CHANGE-ME@rabbitmq
