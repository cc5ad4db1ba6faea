# shellcheck shell=bash
# Sourced by every script here. Messages go to stderr, so that stdout can carry a result.

set -euo pipefail
shopt -s inherit_errexit

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Debian keeps dockerd, debootstrap and pgbouncer off an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
ensure() { "$repo/scripts/ensure" "$@"; }

# Never asks for a password: these scripts also run unattended.
can_be_root() { ((EUID == 0)) || sudo -n true 2>/dev/null; }
as_root() { if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi; }

# wait_for SECONDS COMMAND...: fails if COMMAND has not succeeded by then.
wait_for() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# A second copy of the calling script waits here, and then finds the work done.
one_at_a_time() {
    exec 9<"$0"
    flock 9
}

has_image() { docker image inspect "$1" >/dev/null 2>&1; }

# An image carries a hash of its inputs in this label, which tells whether to make it again.
inputs_label=dev.leasebox.inputs
hash_inputs() { sha256sum | cut -d' ' -f1; }

# up_to_date IMAGE HASH
up_to_date() {
    [[ $(docker image inspect --format "{{index .Config.Labels \"$inputs_label\"}}" "$1" 2>/dev/null) == "$2" ]]
}
