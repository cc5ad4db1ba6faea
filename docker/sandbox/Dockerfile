# The default sandbox image. `leasebox image build` embeds this file and sends it to the engine
# alone, so it uses no build context and nothing that needs BuildKit.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash bash-static ca-certificates curl file git jq less make patch procps python-is-python3 \
        python3 python3-pip python3-venv ripgrep unzip xz-utils \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

# uv, requests and newer pips bring their own CA lists; this makes a CA in the base count for them.
ENV LANG=C.UTF-8 \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt

# The marker of PEP 668 guards system packages, which a read-only root does already. Without it,
# `pip install` falls back to ~/.local. That is memory, so pip keeps no cache there.
# Nothing can write bytecode later, so all of it is compiled now.
RUN rm -f /usr/lib/python3*/EXTERNALLY-MANAGED \
    && pip config --global set global.no-cache-dir true \
    && pip config --global set global.disable-pip-version-check true \
    && pip install --only-binary :all: --root-user-action ignore --progress-bar off \
        beautifulsoup4 lxml matplotlib numpy openpyxl pandas pillow pypdf pyyaml requests uv \
    && python3 -m compileall -q /usr/lib/python3* /usr/local/lib/python3*

# Every command is a login shell, and Debian's /etc/profile forks `id` and forgets ~/.local/bin.
RUN groupadd --gid 1000 user \
    && useradd --uid 1000 --gid 1000 --home-dir /home/user --no-create-home --shell /bin/bash user \
    && install -d -o user -g user /home/user \
    && printf '%s\n' \
        '# Read before every command: start no process here.' \
        '# Started with no PATH, bash makes up one that ends in the current directory.' \
        'export PATH="${PATH%:.}"' \
        'case ":$PATH:" in *:/home/user/.local/bin:*) ;; *) PATH=/home/user/.local/bin:$PATH ;; esac' \
        'for script in /etc/profile.d/*.sh; do [ ! -r "$script" ] || . "$script"; done' \
        'unset script' \
        > /etc/profile \
    && find / -xdev -type f -perm /6000 -exec chmod ug-s {} +

# A short command is mostly the start of bash, and that is mostly opening files: the libraries, the
# locale's twelve parts and, unless SHELL is set, the user database. /bin/bash stays as it is.
RUN dpkg-divert --local --rename --divert /usr/local/bin/bash "$(dpkg --listfiles bash-static | grep bin/bash-static)" \
    && localedef --add-to-archive /usr/lib/locale/C.utf8
ENV SHELL=/bin/bash

# OpenBLAS starts a thread for each of the host's cores, whatever the sandbox's CPU and PID limits.
ENV HOME=/home/user \
    PATH=/home/user/.local/bin:/usr/local/bin:/usr/bin:/bin \
    OPENBLAS_NUM_THREADS=1
USER 1000:1000
WORKDIR /home/user
CMD ["bash", "-l"]
