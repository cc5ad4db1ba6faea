# The controller's image. scripts/controller-image stages the context: rootfs/ holds the binary,
# the libraries it was linked against, CA certificates and the directories named below.
FROM scratch
COPY rootfs/ /

LABEL org.opencontainers.image.title=leasebox \
      org.opencontainers.image.licenses=Apache-2.0

ENV PATH=/usr/local/bin \
    HOME=/var/lib/leasebox \
    SANDBOX_STATE_DIR=/var/lib/leasebox \
    SANDBOX_RUNNER_LISTEN=0.0.0.0:8090 \
    SANDBOX_CONTAINER_DATA_MOUNT=/sandbox-data \
    SANDBOX_CONTAINER_SKILL_MOUNT=/sandbox-skill-projections \
    SANDBOX_CONTAINER_UID=1000 \
    SANDBOX_CONTAINER_GID=1000

# No USER: the engine's socket needs root. Where no socket is mounted, any user will do.
EXPOSE 8090
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s --retries=3 CMD ["leasebox", "health"]
ENTRYPOINT ["leasebox"]
CMD ["serve"]
