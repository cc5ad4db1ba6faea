# As much of a Yuxi deployment as docker/compose.yuxi.yaml builds on. What it must replace cannot work.
services:
  sandbox-runner:
    image: leasebox-busybox:dev
    profiles: [container]
    user: "0:0"
    working_dir: /app
    command: uvicorn runner:app --port 8090
    healthcheck:
      test: [CMD, curl, "http://localhost:8090/healthz"]
      interval: 1s
      retries: 60
    environment:
      YUXI_ENV: development
      POSTGRES_URL: postgresql+asyncpg://postgres:plain@postgres:5432/postgres
      SANDBOX_RUNNER_TOKEN: ${SANDBOX_RUNNER_TOKEN}
      SANDBOX_CONTAINER_IMAGE: ${SANDBOX_CONTAINER_IMAGE}
      SANDBOX_CONTAINER_IMAGE_DIGEST: ""
      SANDBOX_CONTAINER_MEMORY_BYTES: "1073741824"
      SANDBOX_CONTAINER_CPUS: "1.0"
    ports:
      - 127.0.0.1:${LEASEBOX_PORT}:8090
    volumes:
      - ${DOCKER_SOCKET}:/var/run/docker.sock
      - ${TEST_DIRECTORY}/data:/sandbox-data
      - ${TEST_DIRECTORY}/skills:/sandbox-skill-projections:ro
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: ${POSTGRES_IMAGE}
    environment:
      POSTGRES_PASSWORD: plain
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 1s
      retries: 90
