# Puts leasebox in the place of Yuxi's sandbox-runner. docs/yuxi.md explains it.
#
#   docker compose -f docker-compose.yml -f compose.yuxi.yaml --profile container up -d
services:
  sandbox-runner:
    image: ${LEASEBOX_IMAGE:-leasebox:dev}
    entrypoint: [leasebox]
    command: [serve]
    healthcheck:
      test: [CMD, leasebox, health]
    environment:
      SANDBOX_PREFIX: yuxi
