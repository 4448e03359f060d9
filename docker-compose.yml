# PostgreSQL and two logservers that share one key. See docs/operations.md.
#
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose up --build

x-environment: &environment
  CAPSULELOG_DATABASE: postgres://capsulelog@postgres/capsulelog
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, in .env for example}

x-logserver: &logserver
  build: .
  environment: *environment
  read_only: true
  cap_drop: [ALL]

x-server: &server
  <<: *logserver
  command: [--data, /data, --signing-key, /signing/log.key]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    init:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: capsulelog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, in .env for example}
      POSTGRES_INITDB_ARGS: --data-checksums
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=capsulelog]
      interval: 2s
      retries: 30

  # Makes the log on the first start, and leaves its keys in a volume that no
  # server mounts. The servers get a copy of the log's key alone.
  init:
    <<: *logserver
    command: [init, --data, /keys, --copy-signing-key, /signing/log.key]
    volumes: ["keys:/keys", "signing:/signing"]
    depends_on:
      postgres:
        condition: service_healthy

  # Each server has a data volume of its own, for its fork guard.
  log1:
    <<: *server
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["signing:/signing:ro", "log1:/data"]

  log2:
    <<: *server
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["signing:/signing:ro", "log2:/data"]

volumes:
  postgres:
  keys:
  signing:
  log1:
  log2:
