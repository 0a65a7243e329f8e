# PostgreSQL with wal2json, for docker-compose.yml.
FROM debian:bookworm-slim
RUN mkdir -p /etc/postgresql-common/createcluster.d \
 && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf \
 && apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql-15 postgresql-15-wal2json \
 && rm -rf /var/lib/apt/lists/*
COPY start-postgres /usr/local/bin/
ENV PATH=/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/bin:/bin PGDATA=/var/lib/postgresql/data
USER postgres
WORKDIR /var/lib/postgresql
# A fast shutdown. SIGTERM would wait for every client to leave.
STOPSIGNAL SIGINT
CMD ["bash", "/usr/local/bin/start-postgres"]
