# A demonstration: `docker compose up`, then insert a row as docs/deployment.md shows.
# With `--profile stream`, a second relay also stores each event in a stream, as docs/streams.md shows.
# The passwords are public, so every port is published on loopback only.
x-relay: &relay
  build: .
  environment:
    OUTBOX_RELAY_POSTGRES: postgresql://admin:demo@postgres/shop
    OUTBOX_RELAY_AMQP: amqp://admin:demo@rabbitmq
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    build: deploy/compose
    environment:
      PGUSER: admin
      PGPASSWORD: demo
      PGDATABASE: shop
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60

  rabbitmq:
    image: rabbitmq:4.2.5-management
    hostname: rabbitmq # The broker files its data under this name.
    environment:
      RABBITMQ_DEFAULT_USER: admin
      RABBITMQ_DEFAULT_PASS: demo
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq", "./deploy/compose/enabled_plugins:/etc/rabbitmq/enabled_plugins:ro"]
    healthcheck:
      # Not rabbitmq-diagnostics: run as root before the broker is up, it writes a cookie that the broker cannot read.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 36

  init:
    <<: *relay
    command: [init, --plugin, wal2json, --queue, "orders=order.#"]
    healthcheck:
      disable: true
    depends_on:
      postgres: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}

  relay: # Its health check is the image's own.
    <<: *relay
    ports: ["127.0.0.1:9464:9464"]
    restart: on-failure:5
    stop_grace_period: 15s # A little more than the relay's --grace-period.
    depends_on:
      init: {condition: service_completed_successfully}

  init-stream:
    <<: *relay
    profiles: [stream]
    environment: &stream
      OUTBOX_RELAY_POSTGRES: postgresql://admin:demo@postgres/shop
      OUTBOX_RELAY_STREAM_URL: rabbitmq-stream://admin:demo@rabbitmq
      OUTBOX_RELAY_SLOT: outbox_stream
    command: [init, --plugin, wal2json]
    healthcheck:
      disable: true
    depends_on:
      init: {condition: service_completed_successfully}

  relay-stream:
    <<: *relay
    profiles: [stream]
    environment: *stream
    restart: on-failure:5
    stop_grace_period: 15s
    depends_on:
      init-stream: {condition: service_completed_successfully}

volumes:
  postgres:
  rabbitmq:
