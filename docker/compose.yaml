# leasebox with PostgreSQL as its store. docs/engines.md explains it.
#
#   make images
#   export SANDBOX_RUNNER_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml -p leasebox up -d
services:
  leasebox:
    image: ${LEASEBOX_IMAGE:-leasebox:dev}
    environment:
      SANDBOX_RUNNER_TOKEN: ${SANDBOX_RUNNER_TOKEN:?set it to 32 or more random characters}
      SANDBOX_DATABASE_URL: postgres://postgres@postgres/postgres
      # Apart from the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the new database}
      SANDBOX_CONTAINER_IMAGE: ${SANDBOX_CONTAINER_IMAGE:-leasebox-sandbox:dev}
      SANDBOX_CONTAINER_IMAGE_DIGEST: ${SANDBOX_CONTAINER_IMAGE_DIGEST:-}
      SANDBOX_CONTAINER_NETWORK: ${SANDBOX_CONTAINER_NETWORK:-}
      SANDBOX_CONTAINER_RUNTIME: ${SANDBOX_CONTAINER_RUNTIME:-}
      SANDBOX_CONTAINER_MAX_CONTAINERS: ${SANDBOX_CONTAINER_MAX_CONTAINERS:-}
      SANDBOX_REMOVE_ON_STOP: ${SANDBOX_REMOVE_ON_STOP:-}
      LEASEBOX_ENV: ${LEASEBOX_ENV:-}
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    ports:
      - 127.0.0.1:${LEASEBOX_PORT:-8090}:8090
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ${LEASEBOX_DATA:-data}:/sandbox-data
      - ${LEASEBOX_SKILLS:-skills}:/sandbox-skill-projections:ro
    networks: [default, store]
    read_only: true
    security_opt: [no-new-privileges]
    cap_drop: [ALL]
    # To make a workdir for the sandboxes' user, inside directories of that user's.
    cap_add: [CHOWN, DAC_OVERRIDE]
    stop_grace_period: 60s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      sandbox-image: {condition: service_completed_successfully}

  # leasebox never pulls, so Compose does it here.
  sandbox-image:
    image: ${SANDBOX_CONTAINER_IMAGE:-leasebox-sandbox:dev}
    entrypoint: ["true"]
    network_mode: none

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the new database}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [store]
    healthcheck:
      # Over TCP, on which the server that sets up a new database does not listen.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

networks:
  store: {internal: true}

volumes:
  data:
  skills:
  postgres:
