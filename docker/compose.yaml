# Backstay beside `datahub docker quickstart`. See docs/docker.md.
name: backstay

x-settings: &settings
  BACKSTAY_STORE__URL: postgresql://postgres:${POSTGRES_PASSWORD:?Set it to letters and digits}@backstay-postgres/backstay
  BACKSTAY_DATAHUB__URL: http://datahub-gms:8080
  BACKSTAY_DATAHUB__TOKEN: ${BACKSTAY_DATAHUB__TOKEN:-}
  BACKSTAY_DATAHUB__WEBSITE: http://localhost:9002
  BACKSTAY_SOURCES__PAYMENTS__URL: postgresql://monitor:${POSTGRES_PASSWORD}@backstay-postgres/payments
  BACKSTAY_SOURCES__PAYMENTS__REPAIR_URL: postgresql://etl:${POSTGRES_PASSWORD}@backstay-postgres/payments
  BACKSTAY_WATCH__DISCOVER_SECONDS: "60"
  BACKSTAY_NOTIFICATIONS__FALLBACK: ${BACKSTAY_NOTIFICATIONS__FALLBACK:-}
  BACKSTAY_UI__URL: http://localhost:8501

x-backstay: &backstay
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *settings
  networks: [default, datahub]
  depends_on:
    backstay-postgres:
      condition: service_healthy

services:
  # The store, and the demo's payments database. Some of DataHub's stacks have a `postgres` too.
  backstay-postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: backstay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    ports: ["127.0.0.1:55432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 2s
      retries: 30

  watch:
    <<: *backstay
    command: [watch, --no-work, --host, 0.0.0.0]
    ports: ["127.0.0.1:9464:9464"]

  worker:
    <<: *backstay
    command: [worker, --port, "9464"]
    environment:
      <<: *settings
      BACKSTAY_MODEL__NAME: ${BACKSTAY_MODEL__NAME:?Name a model, as in openai:NAME}
      BACKSTAY_MODEL__BASE_URL: ${BACKSTAY_MODEL__BASE_URL:-}
      BACKSTAY_MODEL__API_KEY: ${BACKSTAY_MODEL__API_KEY:-}

  # Without sign-in the page listens on loopback only, so it has to be the host's loopback.
  ui:
    <<: *backstay
    command: [ui]
    network_mode: host
    networks: []
    extra_hosts: ["datahub-gms:127.0.0.1", "backstay-postgres:127.0.0.1"]
    environment:
      <<: *settings
      PGPORT: "55432"
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8501/_stcore/health')"]

  demo:
    <<: *backstay
    profiles: [demo]
    entrypoint: [backstay, demo-load]
    command: []
    restart: "no"
    healthcheck:
      disable: true
    environment:
      <<: *settings
      BACKSTAY_DEMO_SERVER: postgresql://postgres:${POSTGRES_PASSWORD}@backstay-postgres/backstay

networks:
  datahub:
    name: datahub_network
    external: true

volumes:
  postgres:
